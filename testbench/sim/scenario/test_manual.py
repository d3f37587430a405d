"""The manual's example runs."""

import re
from pathlib import Path

import pytest

from verbena.testbench.sim.scenario.command import expect, results, save

PAGE = Path(__file__).parents[3] / "docs/scenarios.md"


@pytest.mark.skipif(not PAGE.exists(), reason="the docs are not installed")
def test_the_examples_run(tmp_path):
    infiniband, ethernet = re.findall(r"^```toml\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    expect(results(save(tmp_path, infiniband)), hosts=3, switches=2, flows_completed=3)
    expect(results(save(tmp_path, ethernet)), link_layer="ethernet", flows_completed=3, drops=0, notes=[])
