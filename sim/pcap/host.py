"""An HCA that stands in for one recorded address, or for a member of one multicast group."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from verbena.models.spec.headers import VCRC_BYTES, Framing
from verbena.models.spec.port import MANAGEMENT_VL
from verbena.models.spec.rings import GRH_AREA_BYTES
from verbena.models.wire import Packet, vcrc
from verbena.sim import Testbed, verbs
from verbena.sim.pcap.addresses import FULL_MEMBER, Lid, Way
from verbena.sim.pcap.memory import Memory
from verbena.sim.pcap.recording import Conversation
from verbena.sim.verbs.types import QP0, QP1

_MAC, _PEER_MAC, _GROUP_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02", "ff:ff:ff:ff:ff:ff"
"""Cooked and raw IP captures have no MAC addresses, and routers change them, so all hosts use these."""


class Host(ABC):
    def __init__(self, testbed: Testbed, talks: Sequence[Conversation], mac: str | None = None) -> None:
        """`talks` are all those in which it is the responder."""
        self.testbed, self._address = testbed, talks[0].responder.address
        self.node = testbed.add_node(mac=mac)
        self.node.del_gid(0)
        self.wire = testbed.open_wire(self.node)
        self.pd, self.cq = verbs.PD(self.node), verbs.CQ(self.node)
        accesses = (access for talk in talks for request in talk.requests if (access := request.access))
        self.memory = Memory(self.pd, accesses, GRH_AREA_BYTES + max(talk.longest_send for talk in talks))
        self._gids: dict[tuple[str, int | None, int | None], int] = {}

    def gid(self, way: Way, vlan: int | None) -> int:
        """The index of the GID entry that a request needs, which is made on first use."""
        if way.dgid is None:
            return 0
        version = {Framing.IB_GLOBAL: None, Framing.ROCE_V1: 1}.get(way.framing, 2)
        if (entry := (str(way.dgid), version, vlan)) not in self._gids:
            self._gids[entry] = self.node.add_gid(str(way.dgid), version=version, vlan=vlan)
        return self._gids[entry]

    def may_number(self, qp_num: int) -> bool:
        """Whether a QP can have that number without keeping out one that could have no other."""
        return True

    @abstractmethod
    def path_back(self, way: Way, vlan: int | None) -> verbs.AHAttr:
        """The way to a request's sender."""

    @abstractmethod
    def send(self, packet: Packet, frame: bytes) -> None:
        """Gives the HCA a request, with only such changes as the last hop of a network could make."""


class EthernetHost(Host):
    def __init__(self, testbed: Testbed, talks: Sequence[Conversation]) -> None:
        super().__init__(testbed, talks, _MAC)
        self._mac = bytes.fromhex((_GROUP_MAC if self._address.is_multicast else _MAC).replace(":", ""))

    def path_back(self, way: Way, vlan: int | None) -> verbs.AHAttr:
        return verbs.AHAttr(dgid=str(way.sgid), dmac=_PEER_MAC, sgid_index=self.gid(way, vlan))

    def send(self, packet: Packet, frame: bytes) -> None:
        self.wire.send(self._mac + frame[len(self._mac) :])


class InfinibandHost(Host):
    def __init__(self, testbed: Testbed, talks: Sequence[Conversation]) -> None:
        super().__init__(testbed, talks)
        if isinstance(self._address, Lid) and self._address.is_unicast:
            self.node.set_lid(self._address)

    def may_number(self, qp_num: int) -> bool:
        return qp_num in (QP0, QP1) or qp_num % self.node.params.qps not in (QP0, QP1)

    def path_back(self, way: Way, vlan: int | None) -> verbs.AHAttr:
        dgid = None if way.sgid is None else str(way.sgid)
        return verbs.AHAttr(dlid=int(way.source), sl=way.sl, dgid=dgid, sgid_index=self.gid(way, vlan))

    def send(self, packet: Packet, frame: bytes) -> None:
        # Partitions take turns in the table, so a capture may have any number.
        if (key := packet.bth.pkey | FULL_MEMBER) not in self.node.pkeys:
            self.node.set_pkeys((key, *self.node.pkeys[:-1]))
        lrh = packet.lrh
        if lrh.vl != MANAGEMENT_VL:
            lrh = lrh.replace(vl=lrh.vl % self.node.params.lanes)
        covered = bytes(lrh) + frame[lrh.record.size : 4 * lrh.pkt_len]
        self.wire.send(covered + vcrc(covered).to_bytes(VCRC_BYTES, "little"))
