"""All the streamer's cases."""

from importlib import import_module

from verbena.testbench.streamer.rig import CASES


def all_cases():
    for name in ("answering", "sessions", "streaming"):
        import_module(f"{__package__}.{name}")
    return CASES
