"""Leaves out the tests marked `thorough`, unless THOROUGH=1 is in the environment."""

import os


def pytest_collection_modifyitems(config, items):
    if os.environ.get("THOROUGH", "") in ("", "0"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("thorough")])
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]
