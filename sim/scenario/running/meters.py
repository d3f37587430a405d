"""What is measured on the wires: how busy each is, who pauses it, and when each flow's payload arrives."""

from abc import ABC, abstractmethod
from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from verbena.models.spec.headers import BTH
from verbena.models.spec.opcodes import ATOMIC_BYTES, OPCODES, PSN_BITS, Family
from verbena.models.spec.presets import Parameters
from verbena.sim.engines import Frame, wire_ns
from verbena.sim.scenario.description import End, Link
from verbena.sim.scenario.results import Window
from verbena.sim.scenario.running.flows import Transfer
from verbena.sim.scenario.running.ladder import Ladder, describe
from verbena.sim.scenario.running.series import Pauses, Series

WARM_UP = 0.1
"""The share of the time that all flows have in common which is left out of the steady window."""

_HEADER_BYTES = {
    code: BTH.size + sum(header.size for header in opcode.headers)
    for code, opcode in OPCODES.items()
    if opcode.payload and opcode.family is not Family.CNP
}
_CNPS = {code for code, opcode in OPCODES.items() if opcode.family is Family.CNP}


class Channel:
    """One way of a link, named by the port that sends."""

    def __init__(self) -> None:
        self.packets = self.bytes = self.flow_control_packets = self.pause_frames = 0
        self.busy: dict[int, Series] = defaultdict(Series)
        """Wire time, by lane."""
        self.pauses: dict[int, Pauses] = defaultdict(Pauses)
        """Those that the far end has asked for, by priority."""
        self.targets: set[tuple[int, int]] = set()
        """The address and QP number of all that its packets were for."""


class Stream:
    """A flow's packets that carry data, and its CNPs."""

    def __init__(self, transfer: Transfer) -> None:
        self.flow = transfer.flow
        self.packets = self.resent = 0
        self.delivered = Series()
        """Bits of payload on the last link, each counted once and in order."""
        self.marks_ns, self.cnps_ns = array("d"), array("d")
        self._unsent = self._undelivered = transfer.first_psn

    def leave(self, psn: int) -> None:
        self.packets += 1
        if (psn - self._unsent) % (1 << PSN_BITS) >> PSN_BITS - 1:
            self.resent += 1
        else:
            self._unsent = psn + 1

    def arrive(self, psn: int, start_ns: float, end_ns: float, payload_bytes: int) -> None:
        if psn == self._undelivered:
            self._undelivered = (psn + 1) % (1 << PSN_BITS)
            self.delivered.add(start_ns, end_ns, 8 * payload_bytes)


class Meters(ABC):
    """They count from `start` on. Each link layer reads its own headers."""

    def __init__(self, links: Sequence[Link], params: Parameters) -> None:
        self.channels = {end: Channel() for link in links for end in link.ends}
        self.streams: dict[Transfer, Stream] = {}
        self.loaded: dict[tuple[End, int], None] = {}
        """The ports and lanes that have sent a flow's data, in the order in which they began."""
        self.ladder = Ladder()
        self.moved_ns = 0.0
        """When a packet on a data lane last reached the end of a link."""
        self.zero_ns = np.inf
        self._params = params
        self._forward: dict[tuple[int, int], Stream] = {}
        self._backward: dict[tuple[int, int], Stream] = {}
        self._cuts: dict[Link, list[float]] = defaultdict(list)

    def start(self, now_ns: float, transfers: Sequence[Transfer]) -> None:
        self.zero_ns = now_ns
        for transfer in transfers:
            stream = self.streams[transfer] = Stream(transfer)
            self._forward[transfer.target(transfer.destination)] = stream
            self._backward[transfer.target(transfer.source)] = stream

    @abstractmethod
    def see(self, link: Link, sender: End, frame: Frame) -> None: ...

    def cut(self, link: Link, now_ns: float) -> None:
        self._cuts[link].append(now_ns - self.zero_ns)

    def cut_off(self, link: Link) -> int:
        """The packets that were on a link when it went down."""
        return sum(
            int(((np.array(each.starts) <= at_ns) & (np.array(each.ends) + link.delay_ns > at_ns)).sum())
            for at_ns in self._cuts[link]
            for end in link.ends
            for each in self.channels[end].busy.values()
        )

    def window(self) -> Window | None:
        """The time in which every flow was delivering, after a warm-up. Failing that, all the traffic's."""
        spans = self._spans()
        if not spans:
            return None
        starts, ends = zip(*spans, strict=True)
        if len(spans) == len(self.streams) and max(starts) < min(ends):
            start_ns = max(starts) + WARM_UP * (min(ends) - max(starts))
            return Window(start_ns=start_ns, end_ns=min(ends), steady=True)
        return Window(start_ns=min(starts), end_ns=max(ends), steady=False)

    def chosen_window(self, start_ns: float, end_ns: float) -> Window:
        covering = sum(first <= start_ns and end_ns <= last for first, last in self._spans())
        return Window(start_ns=start_ns, end_ns=end_ns, steady=covering == len(self.streams), chosen=True)

    def _spans(self) -> list[tuple[float, float]]:
        series = (stream.delivered for stream in self.streams.values())
        return [(each.starts[0], each.ends[-1]) for each in series if each.starts]

    def _times(self, link: Link, frame: Frame) -> tuple[float, float]:
        """Those of its first and last bits at the sender."""
        start_ns = frame.time_ns - self.zero_ns
        return start_ns, start_ns + wire_ns(len(frame.data), self._params, link.gbps)

    def _count(
        self, link: Link, sender: End, frame: Frame, lane: int, address: int, transport: slice, marked: bool
    ) -> None:
        """`transport` is the part of the frame from the BTH to the end of the padding."""
        channel, (start_ns, end_ns) = self.channels[sender], self._times(link, frame)
        self.moved_ns = max(self.moved_ns, end_ns + link.delay_ns)
        channel.packets += 1
        channel.bytes += len(frame.data)
        channel.busy[lane].add(start_ns, end_ns, end_ns - start_ns)

        body = transport.start + BTH.size
        bth = BTH.unpack(frame.data[transport.start : body])
        channel.targets.add(target := (address, bth["dest_qp"]))
        forward = self._forward.get(target)
        stream = forward or self._backward.get(target)
        if self.ladder.open:
            what = describe(bth, frame.data[body], stream.flow.name if stream else None, marked)
            self.ladder.add(link, sender, start_ns, end_ns, len(frame.data), what)
        if stream is None or frame.bad:
            return
        flow = stream.flow
        if bth["opcode"] in _CNPS and sender.device in (flow.source, flow.destination):
            stream.cnps_ns.append(start_ns)
        arrives = link.far(sender).device == flow.destination
        if marked and arrives:
            stream.marks_ns.append(start_ns)
        if forward and (payload_bytes := _payload_bytes(transport.stop - transport.start, bth)) is not None:
            self.loaded[sender, lane] = None
            if sender.device == flow.source:
                stream.leave(bth["psn"])
            if arrives:
                stream.arrive(bth["psn"], start_ns, end_ns, payload_bytes)


def _payload_bytes(length: int, bth: dict[str, int]) -> int | None:
    """None if it is not of a kind that carries a flow's data."""
    if bth["opcode"] in _HEADER_BYTES:
        return length - _HEADER_BYTES[bth["opcode"]] - bth["pad"]
    opcode = OPCODES.get(bth["opcode"])
    return ATOMIC_BYTES if opcode and opcode.family is Family.ATOMIC else None
