"""Sorts a capture's packets into conversations, and says why of those that cannot be replayed."""

from collections import defaultdict
from pathlib import Path

from verbena.models.spec.headers import Framing
from verbena.models.spec.opcodes import MTU_BYTES, Service
from verbena.models.spec.presets import MAX_MTU, Parameters
from verbena.models.wire import Frame, Link, Verdict, inspect
from verbena.models.wire.parse import LINK_PACKET_BYTES, is_roce
from verbena.sim.errors import InputError
from verbena.sim.pcap.addresses import Address, End, Way
from verbena.sim.pcap.connections import Connections
from verbena.sim.pcap.obstacles import obstacle
from verbena.sim.pcap.reading import read_frames
from verbena.sim.pcap.recording import Conversation, Recorded, Recording
from verbena.sim.verbs.types import QP1

MAX_PACKETS = 250_000
"""Replay looks ahead, so it holds every packet."""

_NEW_CONNECTION_PSNS = 1 << 16
"""A request this far from all before it means that the QP number has been used again."""


def load(path: Path, params: Parameters, warnings: list[str]) -> Recording:
    sorter = _Sorter(params)
    for frame in read_frames(path, warnings):
        sorter.add(frame)
        if sorter.held > MAX_PACKETS:
            raise InputError(
                f"{path}: frame {frame.number}: replay takes at most {MAX_PACKETS:,} packets; "
                "cut the capture, for instance with editcap"
            )
    recording = sorter.finish()
    due = 0
    for talk in recording.conversations:
        for request in talk.requests:
            due += talk.span(request)
            if due > MAX_PACKETS:
                raise InputError(
                    f"{path}: frame {request.number}: with this READ, the answers due are more than the "
                    f"{MAX_PACKETS:,} packets that replay takes"
                )
    return recording


class _Sorter:
    def __init__(self, params: Parameters) -> None:
        self.held = 0
        self._params = params
        self._recording = Recording()
        self._connections = Connections()
        self._current: dict[tuple[Service, Framing | None, Address | None, End], Conversation] = {}
        """With the requester, unless it is UD, and the responder."""
        self._answered: dict[tuple[Address, End], Conversation] = {}
        """By the address and destination of its answers."""
        self._unanswered: defaultdict[tuple[Address, Address], list[Conversation]] = defaultdict(list)
        self._mtus: dict[End, int] = {}

    def add(self, frame: Frame) -> None:
        if frame.link is None or (frame.link is Link.ETHERNET and not is_roce(frame.data)):
            return
        if frame.link is Link.INFINIBAND and len(frame.data) + frame.missing == LINK_PACKET_BYTES:
            return  # Credits belong to the recorded link, and the HCA's wire has its own.
        if why := "cut by the snap length" if frame.missing else self._take(frame, frame.link):
            self._recording.skipped[why] += 1

    def _take(self, frame: Frame, link: Link) -> str | None:
        """Tells why, if the frame cannot be replayed."""
        found = inspect(frame.data, link)
        packet = found.packet
        if packet is None or found.verdict is not Verdict.GOOD:
            return str(found.verdict.value)
        if "deth" in packet and packet.bth.dest_qp == QP1:
            self._connections.add(packet)
        if (why := obstacle(packet, self._params)) or packet.opcode is None:
            return why
        self.held += 1
        way = Way.of(packet)
        target = End(way.destination, packet.bth.dest_qp)
        if not packet.opcode.last and len(packet.payload) in MTU_BYTES.values():
            self._mtus.setdefault(target, len(packet.payload))
        sort = self._answer if packet.opcode.response else self._request
        sort(Recorded(frame.number, packet.bth.psn, packet.opcode, way, packet, frame.data), target)
        return None

    def _request(self, seen: Recorded, target: End) -> None:
        service, way, psn = seen.opcode.service, seen.way, seen.psn
        connected = service is not Service.UD
        # On InfiniBand one UD QP takes packets with a GRH and without.
        framing = way.framing if connected or not self._params.infiniband else None
        name = service, framing, way.source if connected else None, target
        talk = self._current.get(name)
        if talk is None or (connected and not talk.covers(psn, _NEW_CONNECTION_PSNS)):
            talk = self._current[name] = Conversation(service, target, low=psn, high=psn)
            self._recording.conversations.append(talk)
            if service is Service.RC:
                self._unanswered[way.source, target.address].append(talk)
        psn = talk.count(psn)
        talk.low = min(talk.low, psn)
        talk.high = max(talk.high, psn + seen.span(min(MTU_BYTES.values())) - 1)
        talk.requests.append(seen._replace(psn=psn))

    def _answer(self, seen: Recorded, target: End) -> None:
        source, psn = seen.way.source, seen.psn
        talk = self._answered.get((source, target))
        if talk is None or not talk.covers(psn, _NEW_CONNECTION_PSNS):
            talk = self._pair(source, target, psn)
        if talk is None:
            self._recording.strays += 1
        else:
            talk.answers.append(seen._replace(psn=talk.count(psn)))

    def _pair(self, source: Address, target: End, psn: int) -> Conversation | None:
        """A request does not name its own QP. Without the CM, the oldest whose PSNs fit is taken."""
        waiting = self._unanswered[target.address, source]
        peer = self._connections.peer(target)
        fitting = (talk for talk in waiting if talk.covers(psn) and peer in (None, talk.responder))
        talk = next(fitting, None)
        if talk is not None:
            waiting.remove(talk)
            talk.requester_qp = target.qp
            self._answered[source, target] = talk
        return talk

    def finish(self) -> Recording:
        for talk in self._recording.conversations:
            if talk.service is not Service.UD:
                talk.mtu = self._mtu(talk)
        return self._recording

    def _mtu(self, talk: Conversation) -> int:
        requester = talk.requests[0].way.source
        back = None if talk.requester_qp is None else self._mtus.get(End(requester, talk.requester_qp))
        seen = self._mtus.get(talk.responder) or back
        return seen or self._connections.mtu(talk.responder, requester) or MAX_MTU
