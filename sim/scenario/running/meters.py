"""What is measured on the wires: how busy each is, its credits, and when each flow's payload arrives."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from verbena.models.spec.headers import BTH, FLOW_CONTROL, ICRC_BYTES, LRH, VCRC_BYTES
from verbena.models.spec.opcodes import ATOMIC_BYTES, OPCODES, PSN_BITS, Family
from verbena.models.spec.port import (
    BLOCK_BYTES,
    CREDIT_BITS,
    LINK_PACKET_BYTES,
    MANAGEMENT_VL,
    MAX_CREDITS,
    MAX_OVERHEAD_BYTES,
)
from verbena.models.spec.presets import MAX_MTU, Parameters
from verbena.sim.engines import Frame, wire_ns
from verbena.sim.scenario.description import End, Link
from verbena.sim.scenario.results import Window
from verbena.sim.scenario.running.flows import Transfer

WARM_UP = 0.1
"""The share of the time that all flows have in common which is left out of the steady window."""

_LARGEST_BLOCKS = -(-(MAX_MTU + MAX_OVERHEAD_BYTES) // BLOCK_BYTES)
_OVERHEAD = {
    code: sum(header.size for header in (LRH, BTH, *opcode.headers)) + ICRC_BYTES + VCRC_BYTES
    for code, opcode in OPCODES.items()
    if opcode.payload
}


class Series:
    """Amounts, each spread evenly over the time that its packet took."""

    def __init__(self) -> None:
        self.starts, self.ends, self._amounts = array("d"), array("d"), array("d")

    def add(self, start_ns: float, end_ns: float, amount: float) -> None:
        self.starts.append(start_ns)
        self.ends.append(end_ns)
        self._amounts.append(amount)

    def rate(self, window: Window) -> float:
        """In a nanosecond."""
        starts, ends = np.array(self.starts), np.array(self.ends)
        inside = (ends.clip(max=window.end_ns) - starts.clip(min=window.start_ns)).clip(min=0)
        return float((inside / (ends - starts) * self._amounts).sum()) / (window.end_ns - window.start_ns)


class Channel:
    """One way of a link, named by the port that sends."""

    def __init__(self) -> None:
        self.packets = self.bytes = self.flow_control_packets = 0
        self.busy: dict[int, Series] = defaultdict(Series)
        """Wire time, by VL."""
        self.sent_blocks: Counter[int] = Counter()
        self.credit_limits: dict[int, int] = {}

    def lacks_credit(self, vl: int) -> bool:
        if vl not in self.credit_limits:
            return False
        left = (self.credit_limits[vl] - self.sent_blocks[vl]) % (1 << CREDIT_BITS)
        return not _LARGEST_BLOCKS <= left <= MAX_CREDITS


class Stream:
    """A flow's packets that carry data."""

    def __init__(self, transfer: Transfer) -> None:
        self.flow = transfer.flow
        self.packets = self.resent = 0
        self.delivered = Series()
        """Bits of payload on the last link, each counted once and in order."""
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


class Meters:
    """Credits are followed from the first, and all else from `start`."""

    def __init__(self, links: Sequence[Link], params: Parameters) -> None:
        self.channels = {end: Channel() for link in links for end in link.ends}
        self.streams: dict[Transfer, Stream] = {}
        self.moved_ns = 0.0
        """When a packet on a data VL last reached the end of a link."""
        self._params = params
        self._by_address: dict[tuple[int, int], Stream] = {}
        self._cuts: dict[Link, list[float]] = defaultdict(list)
        self._zero_ns: float | None = None

    def start(self, now_ns: float, transfers: Sequence[Transfer]) -> None:
        self._zero_ns = now_ns
        for transfer in transfers:
            host = transfer.destination
            address = transfer.lids[host], transfer.qps[host].qp_num
            self.streams[transfer] = self._by_address[address] = Stream(transfer)

    def see(self, link: Link, sender: End, frame: Frame) -> None:
        data, channel = frame.data, self.channels[sender]
        counted = self._zero_ns is not None and frame.time_ns >= self._zero_ns
        if len(data) == LINK_PACKET_BYTES:
            fields = FLOW_CONTROL.unpack(data[: FLOW_CONTROL.size])
            channel.flow_control_packets += counted
            channel.sent_blocks[fields["vl"]] = fields["fctbs"]
            self.channels[link.far(sender)].credit_limits[fields["vl"]] = fields["fccl"]
            return
        if len(data) < LRH.size + BTH.size:
            return
        lrh = LRH.unpack(data[: LRH.size])
        if lrh["vl"] == MANAGEMENT_VL:
            return
        channel.sent_blocks[lrh["vl"]] += -(-(4 * lrh["pkt_len"] + VCRC_BYTES) // BLOCK_BYTES)
        if not counted:
            return
        start_ns = frame.time_ns - (self._zero_ns or 0)
        end_ns = start_ns + wire_ns(len(data), self._params, link.rate.gbps if link.rate else None)
        self.moved_ns = max(self.moved_ns, end_ns + link.delay_ns)
        channel.packets += 1
        channel.bytes += len(data)
        channel.busy[lrh["vl"]].add(start_ns, end_ns, end_ns - start_ns)

        bth = BTH.unpack(data[LRH.size : LRH.size + BTH.size])
        stream = self._by_address.get((lrh["dlid"], bth["dest_qp"]))
        if stream is None or frame.bad or (payload_bytes := _payload_bytes(len(data), bth)) is None:
            return
        if sender.device == stream.flow.source:
            stream.leave(bth["psn"])
        if link.far(sender).device == stream.flow.destination:
            stream.arrive(bth["psn"], start_ns, end_ns, payload_bytes)

    def cut(self, link: Link, now_ns: float) -> None:
        self._cuts[link].append(now_ns - (self._zero_ns or 0))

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
        series = [stream.delivered for stream in self.streams.values()]
        spans = [(each.starts[0], each.ends[-1]) for each in series if each.starts]
        if not spans:
            return None
        starts, ends = zip(*spans, strict=True)
        if len(spans) == len(series) and max(starts) < min(ends):
            start_ns = max(starts) + WARM_UP * (min(ends) - max(starts))
            return Window(start_ns=start_ns, end_ns=min(ends), steady=True)
        return Window(start_ns=min(starts), end_ns=max(ends), steady=False)


def _payload_bytes(length: int, bth: dict[str, int]) -> int | None:
    """None if it is not of a kind that carries a flow's data."""
    if bth["opcode"] in _OVERHEAD:
        return length - _OVERHEAD[bth["opcode"]] - bth["pad"]
    opcode = OPCODES.get(bth["opcode"])
    return ATOMIC_BYTES if opcode and opcode.family is Family.ATOMIC else None
