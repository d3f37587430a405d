"""Which FST file each design writes to."""

from os import PathLike
from pathlib import Path


class WaveFiles:
    """The first design to be used has the file that was named. Others have NAME.switch.fst and so on."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._path = Path(path)
        self._path.write_bytes(b"")  # A path that cannot be written fails now, and not after a build.
        self._labels: dict[int, str] = {}
        self._numbers: dict[int, int] = {}
        self._used: set[int] = set()

    def note_traffic(self) -> None:
        self._used.update(self._labels)

    def restart(self, design: int, kind: str) -> Path:
        """A file cannot gain signals, so each new instance starts its design's again.

        The new one is NAME.2.fst and so on if the old one holds more than set-up.
        """
        if design not in self._labels:
            earlier = sum(label.startswith(f".{kind}") for label in self._labels.values())
            self._labels[design] = f".{kind}{earlier + 1 if earlier else ''}" if self._labels else ""
        number = self._numbers[design] = self._numbers.get(design, 1) + (design in self._used)
        self._used.discard(design)
        ending = self._labels[design] + (f".{number}" if number > 1 else "") + self._path.suffix
        return self._path.with_suffix(ending)
