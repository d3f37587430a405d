"""Leaves out the tests that need further builds or are long, unless THOROUGH=1 is in the environment."""

import os

import pytest

pytest.register_assert_rewrite("verbena.testbench.switch.cases", "verbena.testbench.switch.ethernet.cases")


def is_thorough(item):
    """Those that are marked so, and those that name ib100 unless they are of the model."""
    return bool(item.get_closest_marker("thorough")) or ("ib100" in item.name and "model" not in item.name)


def pytest_collection_modifyitems(config, items):
    if os.environ.get("THOROUGH", "") in ("", "0"):
        config.hook.pytest_deselected(items=list(filter(is_thorough, items)))
        items[:] = [item for item in items if not is_thorough(item)]
