"""Counts the pause frames of a capture, by sender and priority."""

from dataclasses import dataclass, field

from verbena.models.spec.headers import ETH
from verbena.models.spec.record import Record
from verbena.models.wire import is_mac_control, pause_times

MAX_ROWS = 1 << 12

_PAUSE = Record("PAUSE", ("opcode", 16), ("time", 16), order="big")
"""IEEE 802.3x, which stops the whole link."""
_PAUSE_OPCODE = 0x0001


@dataclass(slots=True)
class PauseTally:
    pauses: int = 0
    resumes: int = 0
    longest_quanta: int = 0


@dataclass
class Pauses:
    rows: dict[tuple[str, int | None], PauseTally] = field(default_factory=dict)
    """By the sender's MAC address and the priority, which is None for the whole link."""
    unlisted: int = 0

    def add(self, frame: bytes) -> str | None:
        """The count that an Ethernet frame belongs in, if it is a pause."""
        if not is_mac_control(frame) or len(frame) < ETH.size + _PAUSE.size:
            return None
        sender, whole_link = frame[6:12].hex(":"), _PAUSE.unpack(frame[ETH.size :])
        if whole_link["opcode"] == _PAUSE_OPCODE:
            self._count(sender, None, whole_link["time"])
            return "pause_frames"
        if (times := pause_times(frame)) is None:
            return None
        for priority, quanta in times.items():
            self._count(sender, priority, quanta)
        return "pfc_frames"

    def _count(self, sender: str, priority: int | None, quanta: int) -> None:
        if (sender, priority) not in self.rows and len(self.rows) == MAX_ROWS:
            self.unlisted += 1
            return
        tally = self.rows.setdefault((sender, priority), PauseTally())
        tally.pauses += quanta > 0
        tally.resumes += quanta == 0
        tally.longest_quanta = max(tally.longest_quanta, quanta)
