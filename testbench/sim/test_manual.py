"""Runs the examples of docs/python.md, in order, as one script."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


@pytest.mark.skipif(not PAGE.exists(), reason="the docs are not installed")
@pytest.mark.parametrize("engine", ["model", "rtl"])
def test_the_examples_run(engine):
    script = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL))
    names = {}
    exec(compile(script.replace('Testbed("model")', f"Testbed({engine!r})"), PAGE, "exec"), names)
    assert names["a"].engine == engine
