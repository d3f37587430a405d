"""The end that asks: it finds the way, sends the REQ, and answers the REP."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from verbena.models.spec.cm import MTU_INFO, Message, Reason, Subject, timeout_ns
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.port import PERMISSIVE_LID
from verbena.sim.cm.connection import ConnectError, State
from verbena.sim.cm.exchange import Exchange
from verbena.sim.cm.messages import Fields, Received, ip_header
from verbena.sim.cm.routes import NoRouteError, Route, entry_of, find_lid, port_mtu
from verbena.sim.cm.terms import Terms
from verbena.sim.subnet import Peer
from verbena.sim.subnet.manager.tasks import Future, spawn
from verbena.sim.verbs import AHAttr, GidEntry, QpState, VerbsError
from verbena.sim.verbs.addresses import GUID_BITS, gid_text

if TYPE_CHECKING:
    from verbena.sim.cm.manager import Manager


@dataclass(frozen=True)
class Call:
    """What `connect` was given, checked. `fields` go into the REQ as they are."""

    source: GidEntry
    gid: int
    port: int
    path: AHAttr
    private_data: bytes
    fields: Fields


class Active(Exchange):
    _route: Route
    _mtu: int

    def __init__(self, manager: Manager, terms: Terms, call: Call) -> None:
        super().__init__(manager, State.RESOLVING, manager.free_port(), (gid_text(call.gid), call.port))
        self._terms, self._call, node = terms, call, manager.node
        self._timeout_ns = timeout_ns(call.fields["remote_response_timeout"])
        self._retries = call.fields["max_retries"]
        self._memory_ns = (self._retries + 1) * timeout_ns(call.fields["local_response_timeout"])
        self._hold(terms.qp)
        self._enter(State.RESOLVING)
        if node.params.infiniband:
            search = spawn(find_lid(node, call.path, call.gid, terms.attr.pkey))
        else:
            search = spawn(manager.neighbours.find(call.path))
        search.when_done(self._routed)

    def _routed(self, search: Future[Route]) -> None:
        if self.state is not State.RESOLVING:
            return
        try:
            self._route = route = self._with_grh(search.result())
        except NoRouteError as cause:
            self._close(ConnectError(f"{self!r} has no route: {cause}"))
            return
        self._to = Peer(route.path.dlid or 0, route.path.sl, path=route.path)
        self._request(min(self._terms.attr.path_mtu, route.mtu, port_mtu(self._manager.node)))

    def _with_grh(self, route: Route) -> Route:
        """Adds one to a path that has turned out to lead to a router."""
        if route.hop_limit <= 1 or route.path.dgid is not None:
            return route
        node, call = self._manager.node, self._call
        if (index := entry_of(node, call.source.gid)) is None:
            raise NoRouteError(f"{call.source} is no longer a GID of {node}")
        path = replace(route.path, dgid=gid_text(call.gid), sgid_index=index, hop_limit=route.hop_limit)
        return route._replace(path=path)

    def _request(self, mtu: int) -> None:
        call, self._mtu = self._call, mtu
        self._tid = self._manager.new_tid(self._id)
        data = ip_header(call.source.gid, self.port, call.gid) + call.private_data
        fields = call.fields | self._terms.for_request(mtu) | self._path_fields()
        request = self._build(Message.REQ, data, guid=self._manager.guid, **fields)
        self._try(State.REQ_SENT, request, lambda: self._give_up(self._unanswered(Message.REQ)))

    def _path_fields(self) -> Fields:
        node, source, path = self._manager.node, self._call.source, self._route.path
        fields = {"local_gid": source.gid, "remote_gid": self._call.gid, "rate": self._route.rate}
        if path.dgid is None:
            fields["subnet_local"] = 1
        else:
            fields |= {name: getattr(path, name) for name in ("flow_label", "traffic_class", "hop_limit")}
        lids = dict.fromkeys(("local_lid", "remote_lid"), PERMISSIVE_LID)
        if path.dlid is not None:
            if path.dgid is not None and (source.gid ^ self._call.gid) >> GUID_BITS:
                return fields | lids | {"sl": path.sl}  # This subnet's LIDs mean nothing in the peer's.
            own_lid = node.lid + path.src_path_bits % (1 << node.lmc)
            return fields | {"local_lid": own_lid, "remote_lid": path.dlid, "sl": path.sl}
        # On Ethernet the SL stands for the priority in the VLAN tag.
        pcp = path.traffic_class >> 5 if path.pcp is None else path.pcp
        return fields | lids | {"sl": 0 if source.vlan is None else pcp}

    def _take(self, message: Received) -> None:
        match message.kind, self.state:
            case _, State.RESOLVING:
                pass
            case Message.REP, State.REQ_SENT:
                self._take_reply(message)
            case Message.REP, State.ESTABLISHED:
                self._send(self._build(Message.RTU))
            case Message.REJ, State.REQ_SENT if mtu := self._smaller_mtu(message):
                # To the peer it is a new connection, or it would take this REQ for a duplicate.
                self._id = self._manager.enrol(self, instead_of=self._id)
                self._request(mtu)
            case _:
                super()._take(message)

    def _smaller_mtu(self, rejection: Received) -> int | None:
        if rejection["reason"] != Reason.INVALID_MTU or rejection["info_length"] < MTU_INFO.size:
            return None
        mtu = MTU_BYTES.get(MTU_INFO.unpack(rejection.data("info"))["mtu"], self._mtu)
        return mtu if mtu < self._mtu else None

    def _take_reply(self, reply: Received) -> None:
        self._remote_id, self._ack_delay, self.private_data = (
            reply["local_id"],
            reply["ack_delay"],
            reply.data(),
        )
        depth, resources = reply["initiator_depth"], self._terms.attr.max_dest_rd_atomic
        if self._manager.end_stale(reply):
            self._refuse(Reason.STALE_CONN, f"QP {reply['qpn']:#x} was already connected to this node")
        elif depth > resources:
            cause = f"it would have {depth} READs outstanding, and max_dest_rd_atomic is {resources}"
            self._refuse(Reason.INSUFFICIENT_RESP_RESOURCES, cause)
        else:
            self._manager.pair(self, reply)
            self._establish(reply)

    def _establish(self, reply: Received) -> None:
        attrs = self._terms.after_reply(reply, self._mtu)
        self._connected(attrs["timeout"])
        try:
            self.qp.modify(QpState.RTR, ah_attr=self._route.path, **attrs)
            self.qp.modify(QpState.RTS)
        except VerbsError as cause:  # The user has moved the QP, or taken away its address.
            self._refuse(Reason.CONSUMER_DEFINED, str(cause))
        else:
            self._enter(State.ESTABLISHED)
            self._send(self._build(Message.RTU))

    def _refuse(self, reason: Reason, cause: str) -> None:
        self._reject(Subject.REP, ConnectError(f"{self!r} rejected the REP: {cause}", reason))
