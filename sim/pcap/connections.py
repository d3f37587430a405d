"""What the connection manager's messages tell about QPs: who is whose peer, and the path MTU."""

from verbena.models.spec.cm import REP, REQ, Message
from verbena.models.spec.mad import MAD, MAD_BYTES, MgmtClass
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.wire import Packet
from verbena.sim.pcap.addresses import Address, End, Way

_HEADER_BYTES = MAD_BYTES - REQ.size


class Connections:
    def __init__(self) -> None:
        self._requests: dict[tuple[Address, int], End] = {}
        self._peers: dict[End, End] = {}
        self._mtus: dict[End, int | None] = {}
        self._unreplied: dict[frozenset[Address], int | None] = {}
        """The MTU last asked for between two hosts, while no reply has named the other QP."""

    def add(self, packet: Packet) -> None:
        """Takes any packet for QP1."""
        mad = MAD.unpack(packet.payload) if len(packet.payload) == MAD_BYTES else None
        if not mad or mad["mgmt_class"] != MgmtClass.CONNECTION:
            return
        (_, source, destination, *_), body = Way.of(packet), packet.payload[_HEADER_BYTES:]
        hosts = frozenset((source, destination))
        if mad["attribute"] == Message.REQ:
            request = REQ.unpack(body)
            active = self._requests[source, request["local_id"]] = End(source, request["qpn"])
            self._mtus[active] = self._unreplied[hosts] = MTU_BYTES.get(request["mtu"])
        elif mad["attribute"] == Message.REP:
            reply = REP.unpack(body)
            if (asker := self._requests.get((destination, reply["remote_id"]))) is not None:
                passive = End(source, reply["qpn"])
                self._peers[asker], self._peers[passive] = passive, asker
                self._mtus[passive] = self._mtus[asker]
                self._unreplied.pop(hosts, None)

    def peer(self, end: End) -> End | None:
        return self._peers.get(end)

    def mtu(self, end: End, peer_address: Address) -> int | None:
        return self._mtus.get(end) or self._unreplied.get(frozenset((end.address, peer_address)))
