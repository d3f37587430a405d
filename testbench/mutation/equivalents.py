"""The mutants that no case could catch, each with the reason."""

import tomllib
from pathlib import Path


def equivalents():
    """By name: the `file`, the `right` and `wrong` texts, and `why`."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
