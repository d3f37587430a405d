"""An HCA that stands in for one recorded address, or for a member of one multicast group."""

from collections.abc import Sequence

from verbena.models.spec.headers import Framing
from verbena.models.spec.rings import GRH_AREA_BYTES
from verbena.sim import Testbed, verbs
from verbena.sim.pcap.memory import Memory
from verbena.sim.pcap.recording import Conversation

_MAC, PEER_MAC, _GROUP_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02", "ff:ff:ff:ff:ff:ff"
"""Cooked and raw IP captures have no MAC addresses, and routers change them, so all hosts use these."""


class Host:
    def __init__(self, testbed: Testbed, talks: Sequence[Conversation]) -> None:
        """`talks` are all those in which it is the responder."""
        self.testbed, self._address = testbed, talks[0].responder.address
        self.node = testbed.add_node(mac=_MAC)
        self.node.del_gid(0)
        self.wire = testbed.open_wire(self.node)
        self.pd, self.cq = verbs.PD(self.node), verbs.CQ(self.node)
        accesses = (access for talk in talks for request in talk.requests if (access := request.access))
        self.memory = Memory(self.pd, accesses, GRH_AREA_BYTES + max(talk.longest_send for talk in talks))
        self._mac = bytes.fromhex((_GROUP_MAC if self._address.is_multicast else _MAC).replace(":", ""))
        self._gids: dict[tuple[int, int | None], int] = {}

    def gid(self, talk: Conversation) -> int:
        """The index of the GID entry that a conversation needs, which is made on first use."""
        version = 1 if talk.framing is Framing.ROCE_V1 else 2
        if (entry := (version, talk.vlan)) not in self._gids:
            self._gids[entry] = self.node.add_gid(str(self._address), version=version, vlan=talk.vlan)
        return self._gids[entry]

    def send(self, frame: bytes) -> None:
        self.wire.send(self._mac + frame[len(self._mac) :])
