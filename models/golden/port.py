"""The Ethernet port: which frames it takes, and where those that it sends go."""

from verbena.models.golden.addresses import Attachment, Gid, Handle, gids, network_header
from verbena.models.spec.headers import BTH, ETH
from verbena.models.spec.opcodes import MULTICAST_QPN, Operation
from verbena.models.spec.presets import MAX_MTU, Parameters
from verbena.models.spec.registers import RAW_QP
from verbena.models.wire import Header, Packet, Verdict, inspect
from verbena.models.wire.parse import claimed_framing, hides_udp_port

_COUNTERS = {
    Verdict.MALFORMED: "rx_malformed",
    Verdict.IP_CHECKSUM: "rx_ip_checksum_error",
    Verdict.ICRC: "rx_icrc_error",
}
_GROUP_BIT = 1 << 40
_SEND_ONLY = Header.of(BTH, opcode=Operation.SEND_ONLY)


def raw_packet(frame: bytes) -> Packet:
    """Inside the HCA, a raw frame is the payload of a SEND Only that has no other header."""
    return Packet.of(_SEND_ONLY, payload=frame)


def is_raw(packet: Packet) -> bool:
    return "eth" not in packet


def frame_of(packet: Packet) -> bytes:
    return packet.payload if is_raw(packet) else packet.encode()


class Port:
    def __init__(self, params: Parameters) -> None:
        self.params, self._framings = params, params.framings
        self.mac = self.lane_map = self.paused = 0
        self.raw = RAW_QP.record.decode(0)
        self.gids = [Gid(index) for index in range(params.gids)]
        self.handles: dict[int, Handle] = {}
        self.attachments: dict[int, Attachment] = {}

    # Frames that arrive

    def judge(self, frame: bytes, bad: bool) -> Packet | str:
        """The packet in a frame, or the counter of the first check that it fails."""
        if bad:
            return "rx_mac_error"
        if claimed_framing(frame) not in self._framings:
            return raw_packet(frame) if self._takes_raw(frame) else "rx_not_rdma"
        found = inspect(frame)
        if found.packet and found.verdict is Verdict.GOOD:
            return self._misaddressed(found.packet) or found.packet
        return (
            raw_packet(frame)
            if hides_udp_port(frame) and self._takes_raw(frame)
            else _COUNTERS[found.verdict]
        )

    def lane(self, packet: Packet) -> int:
        if is_raw(packet):
            return 0
        header = network_header(packet)
        priority = header.tclass >> 5 if "grh" in packet else header.dscp >> 3
        lane = self.lane_map >> 4 * priority & 0xF
        return lane if lane < self.params.lanes else 0

    def is_multicast(self, packet: Packet) -> bool:
        return self.params.ud and packet.bth.dest_qp == MULTICAST_QPN

    def recipients(self, packet: Packet) -> list[int]:
        """The number of each QP that gets a copy."""
        if is_raw(packet):
            return [self.raw["qpn"]]
        if not self.is_multicast(packet):
            return [packet.bth.dest_qp]
        _, group = gids(packet)
        return [each.qpn for _, each in sorted(self.attachments.items()) if each.valid and each.gid == group]

    def _takes_raw(self, frame: bytes) -> bool:
        destination = int.from_bytes(frame[:6])
        wanted = destination == self.mac or destination & _GROUP_BIT or self.raw["promiscuous"]
        return bool(self.raw["enabled"] and wanted) and ETH.size <= len(frame) <= MAX_MTU

    def _misaddressed(self, packet: Packet) -> str | None:
        mac, (_, destination), tag = packet.eth.dst, gids(packet), packet.headers.get("vlan")
        if mac & _GROUP_BIT and self.is_multicast(packet):
            return None
        framings = [entry.framing for entry in self.gids if entry.takes(destination, tag)]
        if mac != self.mac or not framings:
            return "rx_wrong_address"
        return None if packet.framing in framings else "rx_wrong_version"

    # Packets that leave

    def reaches_wire(self, packet: Packet) -> bool:
        return is_raw(packet) or packet.eth.dst != self.mac

    def loops_back(self, packet: Packet) -> bool:
        if not self.reaches_wire(packet):
            return True
        multicast = "deth" in packet and self.is_multicast(packet)
        return multicast and any(each.valid for each in self.attachments.values())
