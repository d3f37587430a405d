"""`python -m verbena.sim.monitor DIR` copies the example there."""

import argparse
import shutil
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m verbena.sim.monitor", description="Copy the monitor's example."
    )
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    folder = parser.parse_args().folder
    try:
        shutil.copytree(
            Path(__file__).with_name("example"), folder, ignore=shutil.ignore_patterns("__*", "build")
        )
    except OSError as error:
        parser.error(f"cannot make {folder}: {error.strerror}")
    print(f"Run it with: python {folder / 'run.py'}")


if __name__ == "__main__":
    main()
