"""The cases that use the probe. Each serves for both roles, and returns what it saw or raises."""

from collections.abc import Callable
from functools import partial

from verbena.models.spec.codes import QpState, QpType, WcStatus, WrOpcode
from verbena.models.spec.opcodes import AethKind, Nak, Operation
from verbena.sim.interop.checks import expect
from verbena.sim.interop.linux import machine
from verbena.sim.interop.linux.ends import REGION_BYTES, WORD_BYTES, Settings
from verbena.sim.interop.linux.pair import Message, Pair
from verbena.sim.interop.linux.scene import Scene
from verbena.sim.net import discovery
from verbena.sim.verbs.addresses import gid_number, mac_number

_MTU, _LARGEST_MTU = 1024, 4096
_LONG_BYTES = 100_000
_WORD = 0xF1E2_D3C4_B5A6_9788
_SEQUENCE_NAK, _ACCESS_NAK = (AethKind.NAK << 5 | code for code in (Nak.PSN_SEQUENCE, Nak.REMOTE_ACCESS))
_SEND, _WRITE, _READ = WrOpcode.SEND, WrOpcode.RDMA_WRITE, WrOpcode.RDMA_READ
_SWAP, _ADD = WrOpcode.ATOMIC_CMP_AND_SWP, WrOpcode.ATOMIC_FETCH_AND_ADD


def _connected(scene: Scene, settings: Settings | None = None) -> Pair:
    (pair := Pair(scene)).connect(settings or Settings())
    return pair


def _neighbour(scene: Scene) -> str:
    scene.node.netdev.forget()
    scene.machine.terminals[0].run("ip neigh flush dev eth0")
    pair = _connected(scene)
    macs = [mac_number(mac) for mac in (scene.node.mac, machine.MAC)]
    asker, owner = macs if scene.leads else reversed(macs)
    sought = gid_number(pair.responder.address)
    messages = list(filter(None, (discovery.parse(frame.data) for frame in scene.tap.frames)))
    expect(any((each.mac, each.wanted) == (asker, sought) for each in messages), "no question is on the wire")
    answers = {each.mac for each in messages if (each.sender, each.wanted) == (sought, None)}
    expect(answers == {owner}, "the right answer is not on the wire")
    pair.exchange(pair.plan(_SEND, 3))
    return f"{pair.requester.name} asked for {pair.responder.address}, and used the answer"


def _sizes(opcode: WrOpcode, scene: Scene) -> str:
    pair = Pair(scene)
    for mtu in (_MTU, _LARGEST_MTU):
        pair.connect(Settings(mtu=mtu))
        pair.exchange(*(pair.plan(opcode, size) for size in (0, 1, 3, mtu - 1, mtu, mtu + 1, _LONG_BYTES)))
    return f"0, 1, 3, MTU-1, MTU, MTU+1 and {_LONG_BYTES:,} bytes, at MTUs of {_MTU:,} and {_LARGEST_MTU:,}"


def _immediate(scene: Scene) -> str:
    pair, opcodes = _connected(scene), (WrOpcode.SEND_WITH_IMM, WrOpcode.RDMA_WRITE_WITH_IMM)
    pair.exchange(*(pair.plan(opcode, size) for opcode in opcodes for size in (0, 3, _MTU, _MTU + 1)))
    return "SENDs and WRITEs of 0, 3, MTU and MTU+1 bytes"


def _atomic(scene: Scene) -> str:
    pair, other = _connected(scene), 0x0123_4567_89AB_CDEF
    pair.exchange(
        pair.plan_atomic(_SWAP, _WORD, other, _WORD, other),
        *(pair.plan_atomic(_SWAP, _WORD, _WORD, _WORD ^ 1 << bit, other) for bit in (0, 63)),
        *(pair.plan_atomic(_ADD, _WORD, (_WORD + add) % (1 << 64), add) for add in (other, _WORD)),
    )
    return "a compare that matches, two that miss by a bit, and two adds, of which one wraps"


def _uc(scene: Scene) -> str:
    pair = _connected(scene, Settings(QpType.UC))
    opcodes = (_WRITE, WrOpcode.RDMA_WRITE_WITH_IMM, WrOpcode.SEND_WITH_IMM, _SEND)
    messages = [pair.plan(opcode, size) for opcode in opcodes for size in (0, 3, _MTU + 1)]
    pair.exchange(*messages, pair.plan(_SEND, _LONG_BYTES))
    expect(not pair.responses, f"{pair.responder.name} answered")
    return "SENDs and WRITEs, with and without immediate data, and no answer"


def _ud(scene: Scene) -> str:
    pair, sizes = _connected(scene, Settings(QpType.UD, _LARGEST_MTU)), (0, 1, 3, _LARGEST_MTU)
    pair.exchange(*(pair.plan(opcode, size) for opcode in (_SEND, WrOpcode.SEND_WITH_IMM) for size in sizes))
    return "0, 1, 3 and MTU bytes, with and without immediate data; the source QP and the addresses"


def _invalidate(scene: Scene) -> str:
    pair = _connected(scene)
    key = pair.responder.invalidatable_key()
    pair.exchange(pair.plan(_WRITE, 3, rkey=key), pair.plan(WrOpcode.SEND_WITH_INV, _MTU + 1, rkey=key))
    pair.post(pair.plan_failure(WcStatus.REM_ACCESS_ERR, _WRITE, 3, 0, key))
    pair.settle()
    return "a key served before a SEND invalidated it, and was refused after"


def _rnr(scene: Scene) -> str:
    pair = _connected(scene)

    def refusals() -> list[int]:
        return [psn for syndrome, psn in pair.naks if syndrome >> 5 == AethKind.RNR]

    send = pair.plan(_SEND, _MTU + 1)
    pair.requester.post_send(send.work)
    scene.bridge.wait(lambda: len(refusals()) > 1, "there have not been two RNR NAKs")
    pair.post_receives(send)
    pair.settle()
    expect(set(refusals()) == {pair.psn(0)}, f"the RNR NAKs have the PSNs {refusals()}")

    pair.connect(Settings(rnr_retry=2))
    pair.post(pair.plan_failure(WcStatus.RNR_RETRY_EXC_ERR, _SEND, 3, 0, 0))
    pair.settle()
    expect(len(refusals()) == 3, f"with 2 retries, it gave up after {len(refusals())} RNR NAKs")
    return "a SEND waited for its receive; with 2 retries, another failed at the third NAK"


def _access_error(scene: Scene) -> str:
    pair = Pair(scene)
    key = pair.responder.rkey
    for opcode, offset, rkey in (
        (_WRITE, REGION_BYTES - WORD_BYTES + 1, key),
        (_READ, 0, key ^ 1),
        (_ADD, REGION_BYTES, key),
    ):
        pair.connect(Settings())
        pair.post(
            pair.plan_failure(WcStatus.REM_ACCESS_ERR, opcode, WORD_BYTES, offset, rkey),
            pair.plan_failure(WcStatus.WR_FLUSH_ERR, _WRITE, 3, 0, key),
        )
        pair.settle()
        expect(pair.naks == [(_ACCESS_NAK, pair.psn(0))], f"the NAKs of the {opcode.name} are {pair.naks}")
        for end in (pair.requester, pair.responder):
            expect((state := end.state()) is QpState.ERR, f"the QP at {end.name} is in {state.name}")
    return (
        "a WRITE and an atomic past the end, and a READ with a wrong key; no byte moved, and both QPs failed"
    )


def _lose(scene: Scene, pair: Pair, number: int, *messages: Message, request: bool) -> None:
    """Carries the messages though the first request, or response, with the PSN of packet `number` is lost."""
    psn = pair.psn(number)
    rule = scene.bridge.wire.drop(lambda packet: (scene.is_request(packet), packet.bth.psn) == (request, psn))
    scene.stack.callback(rule.remove)
    pair.post(*messages)
    pair.settle()
    expect(rule.hits == 1, f"no packet with the PSN {psn:#x} came to be dropped")
    copies = sum(packet.bth.psn == psn for packet in (pair.requests if request else pair.responses))
    expect(copies > 1, f"the lost packet with the PSN {psn:#x} was not sent again")


def _lost_request(scene: Scene) -> str:
    pair = _connected(scene, Settings(lossy=True))
    _lose(scene, pair, 2, pair.plan(_SEND, 5 * _MTU), request=True)
    expect(pair.naks == [(_SEQUENCE_NAK, pair.psn(2))], f"the NAKs are {pair.naks}")
    _lose(scene, pair, 6, pair.plan(_WRITE, _MTU + 1), request=True)
    _lose(scene, pair, 7, pair.plan(_READ, 3), request=True)
    return "a SEND's middle was sent again after a NAK, and a WRITE's end and a READ after timeouts"


def _lost_response(scene: Scene) -> str:
    pair = _connected(scene, Settings(lossy=True))
    _lose(scene, pair, 2, pair.plan(_READ, 5 * _MTU), request=False)
    first, again, *_ = pair.requests
    rest = (pair.psn(2), first.reth.va + 2 * _MTU, 3 * _MTU)
    expect(
        (again.bth.psn, again.reth.va, again.reth.dma_len) == rest, f"the READ was resumed with {again.reth}"
    )
    resumed = Operation([each.bth.opcode for each in pair.responses if each.bth.psn == pair.psn(2)][1])
    # Linux departs from the standard here, and the node has to bear with it.
    allowed = (Operation.READ_RESPONSE_FIRST, *[Operation.READ_RESPONSE_MIDDLE] * scene.leads)
    expect(resumed in allowed, f"{pair.responder.name} resumed the READ with {resumed.name}")
    _lose(scene, pair, 6, pair.plan(_READ, _MTU + 1), request=False)
    _lose(scene, pair, 7, pair.plan_atomic(_ADD, _WORD, _WORD + 1, 1), request=False)
    return f"two READs were resumed, one with {resumed.name}; an add was answered twice and done once"


def _lost_ack(scene: Scene) -> str:
    pair = _connected(scene, Settings(lossy=True))
    send = pair.plan(_SEND, 3)
    pair.post_receives(send)
    pair.responder.post_recv(0, 0, WORD_BYTES)  # The duplicate must not take it.
    _lose(scene, pair, 0, send._replace(receive=None), request=False)
    return "a SEND was repeated after a timeout, acknowledged again, and delivered once"


CASES: dict[str, Callable[[Scene], str]] = {
    "neighbour": _neighbour,
    "send": partial(_sizes, _SEND),
    "write": partial(_sizes, _WRITE),
    "read": partial(_sizes, _READ),
    "immediate": _immediate,
    "atomic": _atomic,
    "uc": _uc,
    "ud": _ud,
    "invalidate": _invalidate,
    "rnr": _rnr,
    "access-error": _access_error,
    "lost-request": _lost_request,
    "lost-response": _lost_response,
    "lost-ack": _lost_ack,
}
