"""The HCA's InfiniBand port, above its link layer: LIDs, SLs, partitions, QP0 and QP1."""

from functools import lru_cache, partial

from verbena.models.golden.addresses import Path, gids
from verbena.models.golden.attributes import Attributes
from verbena.models.golden.clock import Clock
from verbena.models.golden.link.layer import NO_ROOM, LinkLayer
from verbena.models.golden.link.packets import lrh_of
from verbena.models.golden.port import FULL_MEMBER, Held, Port, is_raw, raw_packet, same_partition
from verbena.models.spec import headers as h
from verbena.models.spec import registers as r
from verbena.models.spec.codes import QpType
from verbena.models.spec.headers import LinkNextHeader
from verbena.models.spec.port import FIRST_MULTICAST_LID, MANAGEMENT_VL, PERMISSIVE_LID, window
from verbena.models.spec.presets import MAX_MTU, Parameters
from verbena.models.spec.register import Register
from verbena.models.wire import Header, Link, Packet, Verdict, decode, inspect

ALSO_PORT_ERRORS = ("rx_malformed", "rx_icrc_error", "rx_wrong_address")


def refused_as(link_fault: str) -> str:
    """The HCA's own counter for a packet that the link layer drops."""
    return "rx_buffer_overflow" if link_fault in NO_ROOM else "rx_mac_error"


def _is_special(qp: Attributes, number: int) -> bool:
    """Whether a QP is QP0, or QP1."""
    return qp.type == QpType.UD and qp.qpn == number


def _is_multicast_lid(lid: int) -> bool:
    return FIRST_MULTICAST_LID <= lid < PERMISSIVE_LID


class InfinibandPort(Port):
    def __init__(self, params: Parameters, clock: Clock) -> None:
        super().__init__(params)
        self.link = LinkLayer(params.lanes, partial(window, params.rx_pool_kib), clock)
        self.base = self.lmc = 0
        self.sl_to_vl = [0] * r.SL_TO_VL.count
        self.pkeys = [r.P_KEY.reset()] + [0] * (r.P_KEY.count - 1)

    def read(self, register: Register | None, word: int) -> int:
        match register:
            case r.LID:
                return r.LID.record.encode(base=self.base, lmc=self.lmc)
            case r.SL_TO_VL:
                return self.sl_to_vl[word]
            case r.P_KEY:
                return self.pkeys[word]
        return self.link.read(register, word)

    def write(self, register: Register, word: int, fields: dict[str, int]) -> None:
        match register:
            case r.LID:
                self.base, self.lmc = fields["base"], fields["lmc"]
            case r.SL_TO_VL:
                self.sl_to_vl[word] = fields["vls"]
            case r.P_KEY:
                self.pkeys[word] = fields["key"]
            case _:
                self.link.write(register, word, fields)

    def owns(self, lid: int) -> bool:
        return self.base != 0 and lid >> self.lmc == self.base >> self.lmc

    def _path_bits(self, lid: int) -> int:
        return lid % (1 << self.lmc)

    # Packets that arrive

    def take(self, frame: bytes, bad: bool) -> Held | str:
        arrival = self.link.receive(frame, bad)
        verdict = refused_as(arrival.fault) if arrival.fault else self.examine(frame)
        if not isinstance(verdict, str):
            return Held(verdict, partial(self.link.release, arrival))
        self.link.release(arrival)
        if verdict in ALSO_PORT_ERRORS:
            self.link.counters["port_rcv_errors"] += 1
        return verdict

    def lane(self, packet: Packet) -> int:
        return min(packet.lrh.vl, self.params.lanes)

    def is_multicast(self, packet: Packet) -> bool:
        return "grh" in packet and super().is_multicast(packet)

    def objection(self, qp: Attributes, packet: Packet) -> str | None:
        if (packet.lrh.vl == MANAGEMENT_VL) != (qp.qpn == 0):
            return "rx_bad_header"
        if _is_special(qp, 0):
            return None
        pkey, lrh = packet.bth.pkey, packet.lrh
        ports_key = any(same_partition(key, pkey) for key in self.pkeys)
        if not (ports_key and (_is_special(qp, 1) or same_partition(qp.pkey, pkey))):
            return "rx_pkey_error"
        if not qp.connected:
            return None if packet.deth.qkey == qp.qkey else "rx_qkey_error"
        if ("grh" in packet) != qp.is_global:
            return "rx_qp_wrong_version"
        lids_agree = lrh.slid == qp.dlid and self._path_bits(lrh.dlid) == self._path_bits(qp.path_bits)
        gids_agree = not qp.is_global or gids(packet) == (qp.dest_gid, self.gids[qp.sgid_index].gid)
        return None if lids_agree and gids_agree else "rx_wrong_peer"

    def origin(self, packet: Packet) -> dict[str, int]:
        lrh = packet.lrh
        ipv6 = lrh.lnh == LinkNextHeader.IPV6
        return {"slid": lrh.slid, "sl": lrh.sl, "path_bits": self._path_bits(lrh.dlid), "ipv6": ipv6}

    def examine(self, frame: bytes) -> Packet | str:
        """The checks that follow those of the link layer."""
        lrh = lrh_of(frame)
        if lrh.lnh < LinkNextHeader.BTH:
            message = frame[h.LRH.size : -h.VCRC_BYTES]
            return raw_packet(message, lrh) if self._takes_raw(lrh, message) else "rx_not_rdma"
        found = inspect(frame, Link.INFINIBAND)
        if found.packet is None or (lrh.vl == MANAGEMENT_VL) != (found.packet.bth.dest_qp == 0):
            return "rx_malformed"
        if found.verdict is Verdict.ICRC:
            return "rx_icrc_error"
        return found.packet if self._is_addressed(found.packet) else "rx_wrong_address"

    def _takes_raw(self, lrh: Header, message: bytes) -> bool:
        header = h.IPV6 if lrh.lnh == LinkNextHeader.IPV6 else h.RWH
        wanted = self.owns(lrh.dlid) or _is_multicast_lid(lrh.dlid) or self.raw["promiscuous"]
        fits = lrh.vl != MANAGEMENT_VL and header.size <= len(message) <= MAX_MTU
        return bool(self.raw["enabled"] and wanted and fits)

    def _is_addressed(self, packet: Packet) -> bool:
        lrh, grh = packet.lrh, packet.headers.get("grh")
        if _is_multicast_lid(lrh.dlid) and self.is_multicast(packet):
            return True
        by_lid = self.owns(lrh.dlid) or (lrh.dlid, lrh.vl) == (PERMISSIVE_LID, MANAGEMENT_VL)
        return by_lid and (grh is None or any(each.valid and each.gid == grh.dgid for each in self.gids))

    # Packets that leave

    def lane_of(self, qp: Attributes) -> int:
        if _is_special(qp, 0):
            return self.params.lanes
        return vl if (vl := self.vl(qp, qp.sl)) < self.params.lanes else 0

    def route(self, qp: Attributes, path: Path) -> tuple[Header, ...]:
        slid = self.base - self._path_bits(self.base) + self._path_bits(path.path_bits)
        if _is_special(qp, 0) and path.dlid == PERMISSIVE_LID:
            slid = PERMISSIVE_LID
        return _route(self.vl(qp, path.sl), slid, self.gids[path.sgid_index].gid, path)

    def raw_datagram(self, qp: Attributes, path: Path, message: bytes, ipv6: int) -> Packet:
        lnh = LinkNextHeader.IPV6 if ipv6 else LinkNextHeader.RAW
        return raw_packet(message, self.route(qp, path)[0].replace(lnh=lnh))

    def is_at(self, path: Path) -> bool:
        return self.owns(path.dlid)

    def looped(self, frame: bytes) -> Packet:
        """Only QP0's are on VL15, whatever the SL of another maps to."""
        packet = decode(frame, Link.INFINIBAND)
        return packet if "deth" in packet and packet.deth.src_qp == 0 else packet.replace(vl=0)

    def reaches_wire(self, packet: Packet) -> bool:
        return is_raw(packet) or not self.owns(packet.lrh.dlid)

    def waits_on(self, qp: Attributes, path: Path) -> int | None:
        """The VL whose turn a packet needs, or None if it will be looped back or kept off the wire."""
        looped = qp.type != QpType.RAW_PACKET and self.is_at(path)
        vl = self.vl(qp, path.sl)
        return None if looped or self.refusal(qp, vl) else vl

    def refusal(self, qp: Attributes, vl: int, size: int = 0) -> str | None:
        """The counter of the check that keeps a packet of a QP's off the wire, if one does."""
        if self.bars(qp):
            return "port_xmit_constraint_errors"
        carried = _is_special(qp, 0) == (vl == MANAGEMENT_VL) and self.link.carries(vl, size)
        return None if carried else "port_xmit_discards"

    def bars(self, qp: Attributes) -> bool:
        return not (_is_special(qp, 0) or qp.type == QpType.RAW_PACKET or self._may_claim(qp.pkey))

    def _may_claim(self, pkey: int) -> bool:
        return pkey % FULL_MEMBER != 0 and (pkey in self.pkeys or pkey | FULL_MEMBER in self.pkeys)

    def vl(self, qp: Attributes, sl: int) -> int:
        if _is_special(qp, 0):
            return MANAGEMENT_VL
        return self.sl_to_vl[sl // 8] >> 4 * (sl % 8) & 0xF


@lru_cache(maxsize=4096)
def _route(vl: int, slid: int, sgid: int, path: Path) -> tuple[Header, ...]:
    lrh = Header.of(h.LRH, vl=vl, sl=path.sl, lnh=LinkNextHeader.BTH, dlid=path.dlid, slid=slid)
    if not path.is_global:
        return (lrh,)
    grh = Header.of(
        h.GRH,
        version=6,
        tclass=path.traffic_class,
        flow_label=path.flow_label,
        next_header=h.GRH_NEXT_HEADER_BTH,
        hop_limit=path.hop_limit,
        sgid=sgid,
        dgid=path.dest_gid,
    )
    return lrh.replace(lnh=LinkNextHeader.GRH), grh
