"""What the connection manager's messages tell about QPs: who is whose peer, and the path MTU."""

from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.record import Record
from verbena.models.wire import Packet
from verbena.sim.pcap.addresses import Address, End, Way

_CM_CLASS, _REQUEST, _REPLY = 0x07, 0x10, 0x13
_MAD_BYTES = 256

_MAD = Record("MAD", (None, 8), ("class", 8), (None, 14 * 8), ("attribute", 16), (None, 6 * 8), order="big")
_REQ = Record(
    "REQ", ("id", 32), (None, 28 * 8), ("qp", 24), (None, 15 * 8), ("mtu", 4), (None, 4), order="big"
)
_REP = Record("REP", (None, 32), ("request_id", 32), (None, 32), ("qp", 24), order="big")


class Connections:
    def __init__(self) -> None:
        self._requests: dict[tuple[Address, int], End] = {}
        self._peers: dict[End, End] = {}
        self._mtus: dict[End, int | None] = {}
        self._unreplied: dict[frozenset[Address], int | None] = {}
        """The MTU last asked for between two hosts, while no reply has named the other QP."""

    def add(self, packet: Packet) -> None:
        """Takes any packet for QP1."""
        if len(packet.payload) != _MAD_BYTES or (mad := _MAD.unpack(packet.payload))["class"] != _CM_CLASS:
            return
        (_, source, destination, *_), body = Way.of(packet), packet.payload[_MAD.size :]
        hosts = frozenset((source, destination))
        if mad["attribute"] == _REQUEST:
            request = _REQ.unpack(body)
            active = self._requests[source, request["id"]] = End(source, request["qp"])
            self._mtus[active] = self._unreplied[hosts] = MTU_BYTES.get(request["mtu"])
        elif mad["attribute"] == _REPLY:
            reply = _REP.unpack(body)
            if (asker := self._requests.get((destination, reply["request_id"]))) is not None:
                passive = End(source, reply["qp"])
                self._peers[asker], self._peers[passive] = passive, asker
                self._mtus[passive] = self._mtus[asker]
                self._unreplied.pop(hosts, None)

    def peer(self, end: End) -> End | None:
        return self._peers.get(end)

    def mtu(self, end: End, peer_address: Address) -> int | None:
        return self._mtus.get(end) or self._unreplied.get(frozenset((end.address, peer_address)))
