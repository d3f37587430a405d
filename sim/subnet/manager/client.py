"""A host's calls to the subnet administrator. Each is a MAD from its QP1, and waits for the answer."""

import math
from dataclasses import dataclass
from typing import cast
from weakref import WeakKeyDictionary

from verbena.models.spec import mad as spec
from verbena.models.spec.mad import MC_MEMBER_RECORD, PATH_RECORD, Attribute, Method, MgmtClass, Status
from verbena.models.spec.mad_subnet import MTU_CODES
from verbena.models.spec.port import FIRST_MULTICAST_LID, PortState
from verbena.sim.errors import InputError, WaitError
from verbena.sim.node import Node
from verbena.sim.subnet.firmware import Firmware, start_agents
from verbena.sim.subnet.mad import Mad
from verbena.sim.subnet.manager.devices import Fields
from verbena.sim.subnet.manager.queries import DEFAULT_PKEY
from verbena.sim.subnet.manager.tasks import Future, spawn
from verbena.sim.subnet.transport import TIMEOUT_NS
from verbena.sim.testbed import Testbed
from verbena.sim.verbs.addresses import gid_number, gid_text
from verbena.sim.verbs.types import checked

_ROUNDS = 4
"""Of the transport's tries. Each goes to whoever is master by then, so a request outlasts a failover."""
_PAUSE_NS = 4 * TIMEOUT_NS
_RECORDS = {Attribute.PATH_RECORD: PATH_RECORD, Attribute.MC_MEMBER_RECORD: MC_MEMBER_RECORD}
_MTUS = {code: mtu for mtu, code in MTU_CODES.items()}
_GBPS = {code: gbps for gbps, code in spec.RATE_CODES.items()}
_CAUSES: dict[int, str] = {
    Status.NO_RECORDS: "it knows of no such path",
    Status.NO_RESOURCES: "the switches' multicast tables are full",
    Status.INVALID_REQUEST: "the group has another qkey, pkey or sl, or a sender has no group to join",
}
_UNANSWERED = "no manager is master, or SL 0 does not reach it: a link loses packets, or its VL has no weight"
_memberships: WeakKeyDictionary[Firmware, dict[int, Fields]] = WeakKeyDictionary()
"""For each host and MGID, the request that would join it again."""


class DeniedError(InputError):
    """The subnet administrator has said no."""

    def __init__(self, node: Node, what: str, status: int) -> None:
        cause = _CAUSES.get(status) or (Status(status).name if status in list(Status) else "no more is known")
        super().__init__(f"the subnet administrator refused {node} {what}: {cause} (status {status:#x})")
        self.status = status


@dataclass(frozen=True)
class PathRecord:
    """`mtu` is in bytes, and `gbps` is the slowest link's nominal rate: 10 for 4xSDR."""

    sgid: str
    dgid: str
    slid: int
    dlid: int
    sl: int
    pkey: int
    mtu: int
    gbps: float
    hop_limit: int = 0
    """Above 1, `dlid` is a router's, and packets need a GRH."""


@dataclass(frozen=True)
class McMemberRecord:
    mgid: str
    mlid: int
    qkey: int
    sl: int
    pkey: int
    mtu: int
    gbps: float


def query_path(node: Node, *, dlid: int | None = None, dgid: str | None = None, sl: int = 0) -> PathRecord:
    """The path from a node to a LID or a GID."""
    query = path_query(node)
    if (dlid is None) == (dgid is None):
        raise InputError("query_path needs either dlid or dgid")
    if dlid is not None:
        query["dlid"] = checked("dlid", dlid, 1, FIRST_MULTICAST_LID - 1)
    if dgid is not None:
        query["dgid"] = gid_number(dgid)
    if checked("sl", sl, 0, 15):
        query["sl"] = sl
    path = _call(node, Method.GET, Attribute.PATH_RECORD, query, f"a path to {dgid or f'LID {dlid}'}")
    ends = gid_text(path["sgid"]), gid_text(path["dgid"]), path["slid"], path["dlid"]
    return PathRecord(*ends, *_link(path), hop_limit=path["hop_limit"])


def path_query(node: Node) -> Fields:
    """For one path from a node. It has yet to say where to."""
    return {"sgid": _own_gid(node), "paths": 1, "pkey": DEFAULT_PKEY, "tclass": 0}


def join_group(
    node: Node, mgid: str, *, qkey: int = 0, sl: int = 0, pkey: int = DEFAULT_PKEY, send_only: bool = False
) -> McMemberRecord:
    """Joins a group, which is made if it is new. On return the switches forward its packets."""
    query = {
        "mgid": _group(mgid),
        "port_gid": _own_gid(node),
        "join_state": spec.SEND_ONLY_MEMBER if send_only else spec.FULL_MEMBER,
        "qkey": checked("qkey", qkey, 0, 0xFFFF_FFFF),
        "sl": checked("sl", sl, 0, 15),
        "pkey": checked("pkey", pkey, 1, 0xFFFF),
        "tclass": 0,
        "flow_label": 0,
    }
    group = _call(node, Method.SET, Attribute.MC_MEMBER_RECORD, query, f"a join of {mgid}")
    keep_joined(node, query, group)
    return McMemberRecord(gid_text(group["mgid"]), group["mlid"], group["qkey"], *_link(group))


def keep_joined(node: Node, query: Fields, group: Fields) -> None:
    """Has the request that gave `group` made again whenever another manager takes over."""
    _joined(node)[query["mgid"]] = query | {name: group[name] for name in ("mlid", "join_state")}


def leave_group(node: Node, mgid: str) -> None:
    """A group ends with its last member."""
    port_gid = _own_gid(node)
    if not (joined := _joined(node).pop(_group(mgid), None)):
        raise InputError(f"{node} has not joined {mgid}")
    query = {"mgid": joined["mgid"], "port_gid": port_gid, "join_state": joined["join_state"]}
    _call(node, Method.DELETE, Attribute.MC_MEMBER_RECORD, query, f"to let it leave {mgid}")


def _own_gid(node: Node) -> int:
    if not isinstance(node, Node) or not node.params.infiniband:
        raise InputError(f"{node} is not a node on InfiniBand")
    if not (node.firmware and node.firmware.sm):
        raise InputError(f"no subnet manager has set up {node}; start one, and call its wait_until_up")
    return node.gid_prefix << 64 | node.guid


def _group(mgid: str) -> int:
    if (number := gid_number(mgid)) >> 120 != 0xFF:
        raise InputError(f"{mgid} is not a multicast GID, such as ff12::1")
    return number


def _link(record: Fields) -> tuple[int, int, int, float]:
    return record["sl"], record["pkey"], _MTUS[record["mtu"]], _GBPS[record["rate"]]


def _joined(node: Node) -> dict[int, Fields]:
    firmware = start_agents(node)
    if firmware not in _memberships:
        joined = _memberships[firmware] = {}

        def rejoin() -> None:
            for query in joined.values():
                spawn(_ask(firmware, Method.SET, Attribute.MC_MEMBER_RECORD, query))

        firmware.on_reregister(rejoin)
    return _memberships[firmware]


def _call(node: Node, method: Method, attribute: Attribute, query: Fields, what: str) -> Fields:
    task = spawn(request(node, method, attribute, query, what))
    cast(Testbed, node._clock).run_until(lambda: task.done, timeout_ns=math.inf)
    return task.result()


async def request(node: Node, method: Method, attribute: Attribute, query: Fields, what: str) -> Fields:
    """The record, for firmware, which cannot wait. Raises `WaitError` or `DeniedError`."""
    if not (answer := await _ask(start_agents(node), method, attribute, query)):
        state = node.port.state
        cause = _UNANSWERED if state == PortState.ACTIVE else f"its port is in {state.name}"
        raise WaitError(f"{node} asked for {what}, and the subnet administrator did not answer: {cause}")
    if answer.status:
        raise DeniedError(node, what, answer.status)
    return _RECORDS[attribute].unpack(answer.data)


async def _ask(firmware: Firmware, method: Method, attribute: Attribute, query: Fields) -> Mad | None:
    record = _RECORDS[attribute]
    mask = spec.components(record, *query)
    mad = Mad.of(MgmtClass.ADMINISTRATION, method, attribute, record.pack(**query), components=mask)
    testbed = firmware._testbed
    for _ in range(_ROUNDS):
        arrival: Future[Mad | None] = Future()
        firmware.request(mad, firmware.sm, arrival.finish)
        if (answer := await arrival) and answer.status != Status.BAD_ATTRIBUTE:
            return answer
        if answer:
            # The host of a dead manager refuses at once, and a standby needs time to take over.
            pause: Future[None] = Future()
            testbed._at(testbed.now_ns + _PAUSE_NS, pause.finish)
            await pause
    return None
