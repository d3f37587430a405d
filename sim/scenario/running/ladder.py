"""Each packet on each link, for as long as a run has few of them."""

from verbena.models.spec.opcodes import OPCODES, Family
from verbena.sim.scenario.description import End, Link
from verbena.sim.scenario.recording import MAX_RUNGS

Rung = dict[str, object]

_KINDS = {Family.CNP: "cnp", Family.READ: "request", Family.ACK: "ack", Family.ATOMIC_ACK: "ack"}
_SYNDROME_CLASS = 5
"""The bits of a syndrome from here up are 0 in an ACK."""


class Ladder:
    def __init__(self) -> None:
        self._rungs: list[tuple[float, Rung]] = []

    @property
    def open(self) -> bool:
        return len(self._rungs) <= MAX_RUNGS

    def add(self, link: Link, sender: End, start_ns: float, end_ns: float, size: int, what: Rung) -> None:
        times = {"start_ns": round(start_ns, 1), "end_ns": round(end_ns + link.delay_ns, 1)}
        way = {"from": sender.device, "to": link.far(sender).device, "bytes": size}
        self._rungs.append((start_ns, times | way | what))

    def rungs(self) -> list[Rung] | None:
        return [rung for _, rung in sorted(self._rungs, key=lambda each: each[0])] if self.open else None


def describe(bth: dict[str, int], syndrome: int, flow: str | None, marked: bool) -> Rung:
    """`syndrome` is the byte after the BTH, whatever it means in this packet."""
    opcode = OPCODES.get(bth["opcode"])
    kind = _KINDS.get(opcode.family, "data") if opcode and flow else "other"
    if kind == "ack" and syndrome >> _SYNDROME_CLASS:
        kind = "nak"
    name = opcode.name if opcode else f"opcode {bth['opcode']:#x}"
    label = "CNP" if kind == "cnp" else f"{name} psn {bth['psn']}"
    return {"kind": kind, "label": label, "flow": flow, "marked": marked}


def describe_pause(quanta: dict[int, int]) -> Rung:
    """From the times in a pause frame, by priority."""
    parts = (f"{'pause' if time else 'resume'} priority {priority}" for priority, time in quanta.items())
    kind = "pause" if any(quanta.values()) else "resume"
    return {"kind": kind, "label": ", ".join(parts), "flow": None, "marked": False}
