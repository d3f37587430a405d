"""The cases in which the wire drops packets. Each checks that it did, and that the recovery crossed it."""

import random
from collections.abc import Callable

from verbena.models.spec.codes import WrOpcode
from verbena.models.spec.opcodes import AethKind, Nak, Operation
from verbena.models.wire import Packet
from verbena.sim.interop.checks import expect
from verbena.sim.interop.linux.ends import WORD_BYTES, Settings
from verbena.sim.interop.linux.pair import Message, Pair
from verbena.sim.interop.linux.scene import Scene

_HASTY = Settings(hasty=True)
_MTU = _HASTY.mtu
_SEQUENCE_NAK = AethKind.NAK << 5 | Nak.PSN_SEQUENCE
_SEND, _WRITE, _READ = WrOpcode.SEND, WrOpcode.RDMA_WRITE, WrOpcode.RDMA_READ
_MOVES = (_SEND, WrOpcode.SEND_WITH_IMM, _WRITE, WrOpcode.RDMA_WRITE_WITH_IMM, _READ)
_MIXED, _LOSS = 30, 0.1


def _add(pair: Pair, word: int = 0xF1E2_D3C4_B5A6_9788) -> Message:
    return pair.plan_atomic(WrOpcode.ATOMIC_FETCH_AND_ADD, word, word + 1, 1)


def _lose(scene: Scene, pair: Pair, numbers: set[int], *messages: Message, request: bool) -> None:
    """Carries the messages, though the first request, or response, with the PSN of each packet is lost."""
    psns = set(map(pair.psn, numbers))
    doomed = set(psns)

    def is_doomed(packet: Packet) -> bool:
        if hit := scene.is_request(packet) == request and packet.bth.psn in doomed:
            doomed.remove(packet.bth.psn)
        return hit

    rule = scene.bridge.wire.drop(is_doomed, count=len(psns))
    scene.stack.callback(rule.remove)
    pair.post(*messages)
    pair.settle()
    expect(rule.hits == len(psns), f"no packet with the PSN {min(doomed, default=0):#x} came to be dropped")
    last = pair.psn(max(numbers))  # Its answer may stand for the others'.
    copies = sum(packet.bth.psn == last for packet in (pair.requests if request else pair.responses))
    expect(copies > 1, f"the lost packet with the PSN {last:#x} was not sent again")


def _lost_request(scene: Scene) -> str:
    pair = Pair(scene, Settings())
    _lose(scene, pair, {2}, pair.plan(_SEND, 5 * _MTU), request=True)
    expect(pair.naks == [(_SEQUENCE_NAK, pair.psn(2))], f"the NAKs are {pair.naks}")
    pair.connect(_HASTY)
    _lose(scene, pair, {1}, pair.plan(_WRITE, _MTU + 1), request=True)
    _lose(scene, pair, {2}, pair.plan(_READ, 3), request=True)
    return "a SEND's middle was sent again after a NAK, and a WRITE's end and a READ after timeouts"


def _lost_response(scene: Scene) -> str:
    pair = Pair(scene, Settings())
    # Linux notices the gap only when it gets the ACK of a later request.
    _lose(scene, pair, {2}, pair.plan(_READ, 5 * _MTU), pair.plan(_WRITE, 3), request=False)
    first, *later = (each for each in pair.requests if each.bth.opcode == Operation.READ_REQUEST)
    asked = [(each.bth.psn, each.reth.va - first.reth.va, each.reth.dma_len) for each in later]
    expect(asked == [(pair.psn(2), 2 * _MTU, 3 * _MTU)], f"the READ's rest was asked for as {asked}")
    resumed = Operation([each.bth.opcode for each in pair.responses if each.bth.psn == pair.psn(2)][1])
    # Linux departs from the standard here, and the node has to bear with it.
    allowed = (Operation.READ_RESPONSE_FIRST, *[Operation.READ_RESPONSE_MIDDLE] * scene.leads)
    expect(resumed in allowed, f"{pair.responder.name} resumed the READ with {resumed.name}")
    pair.connect(_HASTY)
    _lose(scene, pair, {1}, pair.plan(_READ, _MTU + 1), request=False)
    _lose(scene, pair, {2}, _add(pair), request=False)
    return f"two READs were resumed, one with {resumed.name}; an add was answered twice and done once"


def _lost_ack(scene: Scene) -> str:
    pair = Pair(scene, _HASTY)
    send = pair.plan(_SEND, 3)
    pair.post_receives(send)
    pair.responder.post_recv(0, 0, WORD_BYTES)  # The duplicate must not take it.
    _lose(scene, pair, {0}, send._replace(receive=None), request=False)
    return "a SEND was repeated after a timeout, acknowledged again, and delivered once"


def _lost_both(scene: Scene) -> str:
    """Linux would take an ACK with the PSN of a READ or an atomic for its answer, and never get the data."""
    pair = Pair(scene, _HASTY)
    _lose(scene, pair, {0, 1}, pair.plan(_WRITE, 3), pair.plan(_READ, 3), request=False)
    _lose(scene, pair, {2, 3}, pair.plan(_SEND, 3), _add(pair), request=False)
    return "a READ and an add got their data, though their answers and the ACKs before them were lost"


def _mix(scene: Scene) -> str:
    pair, choose = Pair(scene, _HASTY), random.Random(0)
    rule = scene.bridge.wire.drop(lambda packet: choose.random() < _LOSS, count=None)
    scene.stack.callback(rule.remove)
    pair.post(
        *(
            pair.plan(opcode, choose.randrange(3 * _MTU))
            if opcode is not None
            else _add(pair, choose.getrandbits(63))
            for opcode in choose.choices([*_MOVES, None], k=_MIXED)
        )
    )
    pair.settle()
    expect(rule.hits, "no packet came to be dropped")
    return f"{_MIXED} SENDs, WRITEs, READs and adds at once, while the wire lost {rule.hits} packets"


CASES: dict[str, Callable[[Scene], str]] = {
    "lost-request": _lost_request,
    "lost-response": _lost_response,
    "lost-ack": _lost_ack,
    "lost-both": _lost_both,
    "mix": _mix,
}
