"""The way to an address: the next hop on Ethernet, and the LID on InfiniBand. Nothing here waits."""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from verbena.models.spec.mad import Attribute, Method
from verbena.models.spec.mad_subnet import NODE_INFO, PORT_INFO, NodeType, SmpAttribute
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.port import FIRST_MULTICAST_LID, PORT_CONTROL
from verbena.models.spec.presets import MAX_MTU
from verbena.models.spec.record import Record
from verbena.sim.cm.messages import Fields
from verbena.sim.errors import WaitError
from verbena.sim.subnet import Mad, start_agents
from verbena.sim.subnet.manager import client
from verbena.sim.subnet.manager.tasks import Future
from verbena.sim.verbs import AHAttr, GidEntry
from verbena.sim.verbs.addresses import gid_number, gid_text, is_ipv4, mac_text

if TYPE_CHECKING:
    from verbena.sim.node import Node
    from verbena.sim.testbed import Testbed


class Route(NamedTuple):
    path: AHAttr
    mtu: int = MAX_MTU
    rate: int = 0
    """A path record's code, or 0 for the port's own rate."""
    hop_limit: int = 0
    """A path record's. Above 1 the path leads to a router."""


class NoRouteError(Exception):
    pass


def port_mtu(node: Node) -> int:
    """The most that its own link takes."""
    return MTU_BYTES.get(node.port.read(PORT_CONTROL)["mtu"], MAX_MTU) if node.params.infiniband else MAX_MTU


def entry_of(node: Node, gid: int) -> int | None:
    """The first GID entry that has an address."""
    return next((index for index, entry in enumerate(node._gids) if entry and entry.gid == gid), None)


@dataclass
class _Search:
    questions: Generator[float, None, None]
    due_ns: float = 0
    waiting: list[Future[int | None]] = field(default_factory=list)


class Neighbours:
    """Asks the netdev's questions, for any number of neighbours at once."""

    def __init__(self, node: Node, testbed: Testbed) -> None:
        self._node, self._testbed = node, testbed
        self._searches: dict[tuple[GidEntry, int], _Search] = {}

    @property
    def due_ns(self) -> float:
        return min((search.due_ns for search in self._searches.values()), default=math.inf)

    @property
    def waiting(self) -> int:
        return sum(len(search.waiting) for search in self._searches.values())

    def knows(self, path: AHAttr) -> bool:
        return bool(self._known(*self._ends(path)))

    async def find(self, path: AHAttr) -> Route:
        """Fills in `dmac`."""
        if path.dmac is not None:
            return Route(path)
        source, gid = self._ends(path)
        if is_ipv4(gid) != is_ipv4(source.gid):
            raise NoRouteError(f"{source} is of another IP version, so it cannot ask the way; give a dmac")
        if mac := self._known(source, gid) or await self._search(source, gid):
            return Route(replace(path, dmac=mac_text(mac)))
        netdev, questions = self._node.netdev, "ARP requests" if is_ipv4(gid) else "neighbour solicitations"
        if (raw_qp := self._node._raw_qp) is not netdev._link.qp:
            raise NoRouteError(f"the answers to its {questions} are steered to {raw_qp}; give a dmac")
        raise NoRouteError(f"nobody answered its {questions} from {source}; give a dmac, or listen first")

    def poll(self) -> None:
        for key, search in list(self._searches.items()):
            mac = self._known(*key)
            if not mac and (search.due_ns > self._testbed.now_ns or self._ask(search)):
                continue
            del self._searches[key]
            search.questions.close()
            for future in search.waiting:
                future.finish(mac)

    def _ends(self, path: AHAttr) -> tuple[GidEntry, int]:
        return self._node._gid("sgid_index", path.sgid_index), gid_number(str(path.dgid))

    def _known(self, source: GidEntry, gid: int) -> int | None:
        return self._node._known_mac(gid) or self._node.netdev._cached((source.vlan or 0, gid))

    def _search(self, source: GidEntry, gid: int) -> Future[int | None]:
        if (key := (source, gid)) not in self._searches:
            netdev = self._node.netdev
            self._searches[key] = _Search(netdev._questions(source, gid, netdev._offer))
            self._ask(self._searches[key])
        self._searches[key].waiting.append(future := Future[int | None]())
        return future

    def _ask(self, search: _Search) -> bool:
        """False if it has asked often enough."""
        if (due_ns := next(search.questions, None)) is not None:
            search.due_ns = due_ns
            self._testbed._at(due_ns, self.poll)
        return due_ns is not None


async def find_lid(node: Node, path: AHAttr, gid: int, pkey: int) -> Route:
    """Fills in `dlid`: the node's own, or the administrator's answer, or else that of the link's far end."""
    if path.dlid is not None:
        return Route(path)
    if entry_of(node, gid) is not None:
        return Route(replace(path, dlid=node.lid))
    if start_agents(node).sm:
        route = await _from_administrator(node, path, gid, pkey)
    elif (await _from_neighbour(node, SmpAttribute.NODE_INFO, NODE_INFO))["node_type"] == NodeType.HCA:
        info = await _from_neighbour(node, SmpAttribute.PORT_INFO, PORT_INFO)
        route = Route(replace(path, dlid=info["lid"]))
    else:
        raise NoRouteError("its link ends at a switch or a router, and no subnet manager runs; give a dlid")
    if not 0 < (route.path.dlid or 0) < FIRST_MULTICAST_LID:
        raise NoRouteError(f"{gid_text(gid)} has no LID")
    return route


async def _from_administrator(node: Node, path: AHAttr, gid: int, pkey: int) -> Route:
    query = client.path_query(node) | {"dgid": gid, "pkey": pkey, "reversible": 1}
    query |= {"sl": path.sl} if path.sl else {}
    try:
        record = await client.request(node, Method.GET, Attribute.PATH_RECORD, query, "a path")
    except (client.DeniedError, WaitError) as error:
        raise NoRouteError(str(error)) from None
    found = replace(path, dlid=record["dlid"], sl=record["sl"])
    return Route(found, MTU_BYTES.get(record["mtu"], MAX_MTU), record["rate"], record["hop_limit"])


async def _from_neighbour(node: Node, attribute: SmpAttribute, record: Record) -> Fields:
    arrival: Future[Mad | None] = Future()
    start_agents(node).request(Mad.directed([1], Method.GET, attribute), None, arrival.finish)
    if not (answer := await arrival) or answer.status:
        raise NoRouteError("no subnet manager runs, nor an agent next door; give a dlid, or listen first")
    return record.unpack(answer.data)
