"""Plays UC and UD. Nothing is answered, so memory and completions are all that there is to check."""

from verbena.models.spec.opcodes import MULTICAST_QPN, Family
from verbena.models.spec.rings import GRH_AREA_BYTES
from verbena.sim.pcap.addresses import network_header
from verbena.sim.pcap.host import Host
from verbena.sim.pcap.outcome import Replayed
from verbena.sim.pcap.player import Player
from verbena.sim.pcap.recording import Conversation, Recorded


class UcPlayer(Player):
    """A message that lacks a packet must not complete, and its packets count as unpaired."""

    def __init__(self, talk: Conversation, host: Host, result: Replayed) -> None:
        super().__init__(talk, host, result)
        self._taken: list[Recorded] = []
        """The packets of the message under way."""

    def play(self, request: Recorded) -> None:
        qp = self._qp or self._connect(request)
        if request.opcode.first:
            self._abandon()
        if accepted := self._is_next(request) and self._has_its_length(request):
            if request.opcode.first:
                memory, access = self._host.memory, request.access
                self._begin(*(memory.place(access) if access else (memory.receive(), 0)))
            self._prepare(request, qp)
        else:
            self.settle()
        self._taken.append(request)
        self._send(request, qp, accepted=accepted)
        if not accepted:
            self._abandon()
        elif request.opcode.last:
            self._taken = []

    def finish(self) -> None:
        self._abandon()
        super().finish()

    def _abandon(self) -> None:
        self._result.counts.unpaired += len(self._taken)
        self._taken = []

    def _is_next(self, request: Recorded) -> bool:
        if not self._taken:
            return request.opcode.first
        before = self._taken[-1]
        return (request.psn, request.opcode.family) == (before.psn + 1, before.opcode.family)

    def _has_its_length(self, request: Recorded) -> bool:
        opcode, size, mtu = request.opcode, len(request.packet.payload), self._talk.mtu
        least = mtu if not opcode.last else 0 if opcode.first else 1
        if opcode.family is Family.WRITE:
            whole = (self._taken[0] if self._taken else request).packet.reth.dma_len
            rest = whole - len(self._taken) * mtu
            if size != min(rest, mtu) or opcode.last != (rest <= mtu):
                return False
        return least <= size <= mtu


class UdPlayer(Player):
    """One QP serves every sender, and is made again if they differ in their Q_Key, partition or group."""

    _keys: tuple[int, int, str | None] | None = None

    def play(self, request: Recorded) -> None:
        packet = request.packet
        group = str(request.way.dgid) if self._talk.responder.qp == MULTICAST_QPN else None
        if self._keys != (keys := (packet.deth.qkey, packet.bth.pkey, group)):
            self._close()
        qp = self._qp or self._open(request, qkey=packet.deth.qkey, path_mtu=self._talk.mtu)
        self._keys = keys
        if group:
            qp.attach_mcast(group)
        else:
            self._host.gid(request.way, self._talk.vlan)
        if accepted := len(packet.payload) <= self._talk.mtu:
            header = network_header(packet)
            self._begin(self._host.memory.receive(), GRH_AREA_BYTES - len(header))
            self._placement.expect(header)
            self._prepare(request, qp)
        self._result.counts.unpaired += not accepted
        self._send(request, qp, accepted=accepted)
