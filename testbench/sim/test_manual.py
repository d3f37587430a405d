"""Runs the examples of each page, in order, as one script."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not (ROOT / "docs").exists(), reason="the docs are not installed")
@pytest.mark.parametrize("engine", ["model", "rtl"])
@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run(page, engine):
    script = "\n".join(
        re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    )
    names = {}
    exec(compile(script.replace('Testbed("model")', f"Testbed({engine!r})"), page, "exec"), names)
    assert names["a"].engine == engine
