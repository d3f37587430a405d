"""What a replay finds."""

from collections import Counter
from dataclasses import dataclass, field

from verbena.sim.pcap.recording import Recorded


@dataclass
class Counts:
    messages: int = 0
    bytes: int = 0
    reads: int = 0
    atomics: int = 0
    management: int = 0
    compared: int = 0
    unpaired: int = 0
    mismatches: int = 0
    skipped: int = 0


@dataclass
class Replayed:
    counts: Counts = field(default_factory=Counts)
    differences: list[tuple[int, str]] = field(default_factory=list)
    """Each mismatch: a frame's number, and what differs."""
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def mismatch(self, where: Recorded, *lines: str) -> None:
        self.counts.mismatches += 1
        packet = f"{where.opcode.name} with PSN {where.packet.bth.psn}"
        self.differences.append((where.number, f"{packet}: {'; '.join(lines)}"))


@dataclass
class Transcript:
    """What the HCA was given and said in one conversation. Its answers bear their request's frame number."""

    played: set[int] = field(default_factory=set)
    """The PSNs of requests played or withheld on purpose, and of the responses due to those."""
    awaited: set[int] = field(default_factory=set)
    """PSNs that the HCA expected when it was given a later one."""
    resumed: set[int] = field(default_factory=set)
    """Where duplicate READs start."""
    asked: int | None = None
    """The highest PSN played that calls for an answer."""
    answers: list[Recorded] = field(default_factory=list)
