"""The Ethernet port: which frames it takes, and how it addresses those that it sends."""

from typing import Any

from verbena.models.golden.attributes import Attributes
from verbena.models.golden.psn import MODULUS
from verbena.models.spec.opcodes import Operation
from verbena.models.wire import Framing, Packet, Verdict, inspect

_COUNTERS = {
    Verdict.NOT_RDMA: "rx_not_rdma",
    Verdict.MALFORMED: "rx_malformed",
    Verdict.IP_CHECKSUM: "rx_ip_checksum_error",
    Verdict.ICRC: "rx_icrc_error",
}


class Port:
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.mac = self.ip = self.lane_map = self.paused = 0

    def judge(self, frame: bytes, bad: bool) -> Packet | str:
        """The packet in a frame, or the counter of the first check that it fails."""
        if bad:
            return "rx_mac_error"
        found = inspect(frame)
        packet = found.packet
        if packet is None or found.verdict is not Verdict.GOOD:
            return _COUNTERS[found.verdict]
        if packet.framing is not Framing.ROCE_V2_IPV4:
            return "rx_wrong_address"
        return packet if (packet.eth.dst, packet.ipv4.dst) == (self.mac, self.ip) else "rx_wrong_address"

    def lane(self, packet: Packet) -> int:
        priority = packet.ipv4.dscp >> 3
        lane = self.lane_map >> 4 * priority & 0xF
        return lane if lane < self.lanes else 0

    def packet(self, qp: Attributes, operation: Operation, psn: int, **fields: Any) -> Packet:
        """A packet for the peer of `qp`."""
        return Packet.build(
            Framing.ROCE_V2_IPV4,
            operation,
            eth_dst=qp.dest_mac,
            eth_src=self.mac,
            ipv4_dscp=qp.traffic_class >> 2,
            ipv4_ecn=qp.traffic_class & 3,
            ipv4_ttl=qp.hop_limit,
            ipv4_src=self.ip,
            ipv4_dst=qp.dest_ip,
            udp_sport=qp.udp_sport,
            bth_pkey=qp.pkey,
            bth_dest_qp=qp.dest_qpn,
            bth_psn=psn % MODULUS,
            **fields,
        )
