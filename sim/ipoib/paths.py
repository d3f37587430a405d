"""What the subnet administrator tells an interface: its groups, and the path to each port."""

from verbena.models.spec import ipoib
from verbena.models.spec.mad import FULL_MEMBER, SEND_ONLY_MEMBER, Attribute, Method, Selector, Status
from verbena.sim.ipoib.searches import Searches
from verbena.sim.net.interface import NEIGHBOURS
from verbena.sim.net.ip import EVERYBODY, is_group
from verbena.sim.node import Node
from verbena.sim.subnet import start_agents
from verbena.sim.subnet.manager import client
from verbena.sim.subnet.manager.devices import Fields
from verbena.sim.verbs import AHAttr
from verbena.sim.verbs.addresses import gid_text, is_ipv4

_FULL_KEY = 0x8000
_INHERITED = ("qkey", "pkey", "sl", "tclass", "flow_label", "hop_limit", "mtu")
"""What the link's other groups take from the broadcast group."""


class Paths:
    """For one partition. `broadcast` is that group's record, once it has been joined."""

    broadcast: Fields

    def __init__(self, node: Node, pkey: int) -> None:
        self._node, self._pkey = node, pkey | _FULL_KEY
        self._port_gid = client.path_query(node)["sgid"]
        self._groups: dict[int, AHAttr] = {}
        self._ports: dict[int, AHAttr] = {}
        self.searches = Searches(self._search)
        start_agents(node).on_reregister(self.forget)

    def mgid(self, group: int) -> int:
        """Of an IP group, or of 255.255.255.255."""
        if not is_ipv4(group):
            signature, bits = ipoib.IPV6_SIGNATURE, ipoib.MGID["group"].width
        else:
            signature, bits = ipoib.IPV4_SIGNATURE, 32 if group == EVERYBODY else 28
        return ipoib.MGID.encode(
            prefix=ipoib.LINK_LOCAL_GROUP, signature=signature, pkey=self._pkey, group=group % (1 << bits)
        )

    async def join_broadcast(self) -> None:
        """Takes the group as it is. If no manager and no host has made it yet, this one does."""
        mgid = self.mgid(EVERYBODY)
        try:
            self.broadcast = await self._join(mgid, FULL_MEMBER, {"pkey": self._pkey})
        except client.DeniedError as refusal:
            if refusal.status != Status.TOO_FEW_COMPONENTS:
                raise
            terms = {"qkey": ipoib.DEFAULT_QKEY, "pkey": self._pkey, "sl": 0, "tclass": 0, "flow_label": 0}
            self.broadcast = await self._join(mgid, FULL_MEMBER, terms)

    async def join(self, mgid: int) -> None:
        await self._join(mgid, FULL_MEMBER, _terms(self.broadcast))

    async def find(self, gid: int) -> AHAttr:
        """The way to a port or to a group."""
        return self._groups.get(gid) or self._ports.get(gid) or await self.searches.find(gid)

    def forget(self) -> None:
        """Groups keep their MLIDs under a new manager, but ports may not keep their LIDs."""
        self._ports.clear()

    async def _search(self, gid: int) -> AHAttr:
        if is_group(gid):
            await self._join(gid, SEND_ONLY_MEMBER, {"pkey": self._pkey})
            return self._groups[gid]
        query = client.path_query(self._node) | {"dgid": gid, "pkey": self._pkey}
        path = await client.request(
            self._node, Method.GET, Attribute.PATH_RECORD, query, f"a path to {gid_text(gid)}"
        )
        if len(self._ports) >= NEIGHBOURS:
            del self._ports[next(iter(self._ports))]
        return self._ports.setdefault(gid, AHAttr(dlid=path["dlid"], sl=path["sl"]))

    async def _join(self, mgid: int, state: int, terms: Fields) -> Fields:
        query = {"mgid": mgid, "port_gid": self._port_gid, "join_state": state}
        what = f"a join of {gid_text(mgid)}"
        group = await client.request(self._node, Method.SET, Attribute.MC_MEMBER_RECORD, query | terms, what)
        # A new manager knows no groups, so the request that it will get must be able to make this one.
        client.keep_joined(self._node, query | _terms(group), group)
        self._groups[mgid] = AHAttr(
            dlid=group["mlid"],
            dgid=gid_text(mgid),
            traffic_class=group["tclass"],
            sl=group["sl"],
            hop_limit=group["hop_limit"],
            flow_label=group["flow_label"],
        )
        return group


def _terms(group: Fields) -> Fields:
    return {name: group[name] for name in _INHERITED} | {"mtu_selector": Selector.EXACTLY}
