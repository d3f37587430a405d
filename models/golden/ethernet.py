"""The Ethernet port: which frames it takes, and where those that it sends go."""

from functools import lru_cache, partial

from verbena.models.golden.addresses import Gid, Path, as_gid, gids
from verbena.models.golden.attributes import Attributes
from verbena.models.golden.clock import Clock
from verbena.models.golden.lossless import LosslessPort
from verbena.models.golden.port import Held, Port, is_raw, raw_packet, same_partition
from verbena.models.spec.headers import ETH, EtherType
from verbena.models.spec.presets import MAX_MTU, Parameters
from verbena.models.spec.register import Register
from verbena.models.wire import Framing, Header, Packet, Verdict, decode, inspect, is_mac_control
from verbena.models.wire.parse import claimed_framing, hides_udp_port

_COUNTERS = {
    Verdict.MALFORMED: "rx_malformed",
    Verdict.IP_CHECKSUM: "rx_ip_checksum_error",
    Verdict.ICRC: "rx_icrc_error",
}
GROUP_BIT = 1 << 40
_ETHERTYPES = {
    Framing.ROCE_V1: EtherType.ROCE_V1,
    Framing.ROCE_V2_IPV4: EtherType.IPV4,
    Framing.ROCE_V2_IPV6: EtherType.IPV6,
}


class EthernetPort(Port):
    def __init__(self, params: Parameters, clock: Clock) -> None:
        super().__init__(params)
        self._framings = params.framings
        self.link = LosslessPort(params, clock, [_ETHERTYPES[each] for each in self._framings])

    @property
    def mac(self) -> int:
        return self.link.mac

    def read(self, register: Register | None, word: int) -> int:
        return self.link.read(register, word)

    def write(self, register: Register, word: int, fields: dict[str, int]) -> None:
        self.link.write(register, word, fields)

    # Frames that arrive

    def take(self, frame: bytes, bad: bool) -> Held | str:
        link = self.link
        link.receive(frame, bad)
        if isinstance(verdict := self.judge(frame, bad), str):
            return verdict
        priority = link.priorities.of(frame)
        if link.store(priority, len(frame)):
            return "rx_buffer_overflow"
        return Held(verdict, partial(link.release, link.priorities.lanes[priority], len(frame)))

    def judge(self, frame: bytes, bad: bool) -> Packet | str:
        """The checks that come before the one for room."""
        if bad:
            return "rx_mac_error"
        if is_mac_control(frame):
            return "rx_mac_control"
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

    def objection(self, qp: Attributes, packet: Packet) -> str | None:
        if not same_partition(qp.pkey, packet.bth.pkey):
            return "rx_pkey_error"
        if not qp.connected:
            return None if packet.deth.qkey == qp.qkey else "rx_qkey_error"
        own = self.gids[qp.sgid_index]
        if packet.framing != own.framing:
            return "rx_qp_wrong_version"
        return None if gids(packet) == (as_gid(qp.dest_gid, own.framing), own.address) else "rx_wrong_peer"

    def _takes_raw(self, frame: bytes) -> bool:
        destination = int.from_bytes(frame[:6])
        wanted = destination == self.mac or destination & GROUP_BIT or self.raw["promiscuous"]
        return bool(self.raw["enabled"] and wanted) and ETH.size <= len(frame) <= MAX_MTU

    def _misaddressed(self, packet: Packet) -> str | None:
        mac, (_, destination), tag = packet.eth.dst, gids(packet), packet.headers.get("vlan")
        if mac & GROUP_BIT and self.is_multicast(packet):
            return None
        framings = [entry.framing for entry in self.gids if entry.takes(destination, tag)]
        if mac != self.mac or not framings:
            return "rx_wrong_address"
        return None if packet.framing in framings else "rx_wrong_version"

    # Packets that leave

    def lane_of(self, qp: Attributes) -> int:
        return qp.lane

    def route(self, qp: Attributes, path: Path) -> tuple[Header, ...]:
        return _route(self.mac, self.gids[path.sgid_index], path)

    def is_at(self, path: Path) -> bool:
        return path.dest_mac == self.mac

    def looped(self, frame: bytes) -> Packet:
        return decode(frame)

    def reaches_wire(self, packet: Packet) -> bool:
        return is_raw(packet) or packet.eth.dst != self.mac


@lru_cache(maxsize=4096)
def _route(mac: int, source: Gid, path: Path) -> tuple[Header, ...]:
    fields = {"eth_dst": path.dest_mac, "eth_src": mac}
    if source.tagged:
        fields |= {"vlan_vid": source.vid, "vlan_pcp": path.pcp}
    udp = {"dscp": path.traffic_class >> 2, "ecn": path.traffic_class & 3, "udp_sport": path.udp_sport}
    wide = {"flow_label": path.flow_label, "hop_limit": path.hop_limit}
    match framing := Framing(source.framing):
        case Framing.ROCE_V1:
            fields |= wide | {"tclass": path.traffic_class, "sgid": source.gid, "dgid": path.dest_gid}
        case Framing.ROCE_V2_IPV6:
            fields |= wide | udp | {"ipv6_src": source.gid, "ipv6_dst": path.dest_gid}
        case _:
            fields |= udp | {"ttl": path.hop_limit}
            fields |= {"ipv4_src": source.gid & 0xFFFF_FFFF, "ipv4_dst": path.dest_gid & 0xFFFF_FFFF}
    *headers, _ = Packet.build(framing, 0, **fields).headers.values()
    return tuple(headers)
