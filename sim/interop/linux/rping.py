"""The node's side of `rping`, which connects through the CM.

In each round the client advertises a source, which the server READs, and then a sink, into which the server
WRITEs the same text. The server answers each advertisement with a SEND when it has done.

In rdma-core 44 its main thread closes the event channel without stopping the thread that reads it. If that
one was preempted after the last event, its next read fails the program. So its threads are not preempted.
"""

import struct

from verbena.models.spec.codes import QpType, WcOpcode, WrOpcode
from verbena.sim import cm
from verbena.sim.interop.checks import expect
from verbena.sim.interop.linux.ends import Completion, Into, NodeEnd, Work, pattern
from verbena.sim.interop.linux.relay import PORT
from verbena.sim.interop.linux.scene import Scene
from verbena.sim.interop.linux.session import Session

_ROUNDS, _BYTES = 3, 10_001
_ADVERTISEMENT = struct.Struct(">QII")
"""An address, an R_Key and a length."""
_INBOX, _OUTBOX, _SOURCE, _SINK = 100, 200, 1001, 20_002
_READ = Completion(1, opcode=WcOpcode.RDMA_READ, length=_BYTES)
_WRITTEN = Completion(2, opcode=WcOpcode.RDMA_WRITE)
_SENT = Completion(3, opcode=WcOpcode.SEND)
_RECEIVED = Completion(4, opcode=WcOpcode.RECV, length=_ADVERTISEMENT.size)
_SEND = Work(_SENT.wr_id, WrOpcode.SEND, _OUTBOX, _ADVERTISEMENT.size)
_AWAIT_LISTENER = "until rdma resource show cm_id | grep -q LISTEN; do usleep 10000; done"


def run(scene: Scene | Session) -> str:
    program, helper = scene.machine.terminals[:2]
    end, network = scene.node_end(), scene.network
    end.create(QpType.RC)
    for _ in range(2 * _ROUNDS):
        end.post_recv(_RECEIVED.wr_id, _INBOX, _ADVERTISEMENT.size)
    options = f"-V -C {_ROUNDS} -S {_BYTES} -p {PORT}"

    def reach(state: cm.State) -> None:
        def settled() -> bool:
            return connection.state in (state, cm.State.CLOSED)

        scene.wait(settled, f"the connection is not {state.name}")
        expect(connection.state is state, f"the connection closed before it was {state.name}")

    if scene.leads:
        with program.running(f"rping -s -a {network.theirs} {options}", preempt=False):
            helper.run(_AWAIT_LISTENER)
            connection = scene.connect(end.qp, PORT)
            reach(cm.State.ESTABLISHED)
            scene.await_accept()
            _ping(end)
            connection.disconnect()
            program.finish()
    else:
        with (
            scene.listen(PORT) as listener,
            program.running(f"rping -c -a {network.ours} {options}", preempt=False),
        ):
            scene.wait(lambda: listener.pending or program.status, "no request has come")
            program.check()
            connection = listener.accept(end.qp)
            reach(cm.State.ESTABLISHED)
            _serve(end)
            program.finish()
    reach(cm.State.CLOSED)
    end.completes()
    return f"connected, {_ROUNDS} rounds of {_BYTES:,} bytes checked, and disconnected"


def _ping(end: NodeEnd) -> None:
    for number in range(_ROUNDS):
        # The server takes it for a C string.
        text = pattern(number, _BYTES - 1).tobytes().replace(b"\0", b"0") + b"\0"
        end.put(Into.BOTH, _SOURCE, text)
        for offset in (_SOURCE, _SINK):
            end.put(Into.BOTH, _OUTBOX, _ADVERTISEMENT.pack(end.addr + offset, end.rkey, _BYTES))
            end.post_send(_SEND)
            end.completes(_SENT, _RECEIVED, ordered=False)
        end.adopt(_INBOX, _ADVERTISEMENT.size)
        end.put(Into.EXPECTED, _SINK, text)
        end.verify()


def _serve(end: NodeEnd) -> None:
    def advertised(wr_id: int, opcode: WrOpcode) -> Work:
        addr, rkey, length = _ADVERTISEMENT.unpack(end.adopt(_INBOX, _ADVERTISEMENT.size))
        expect(length == _BYTES, f"rping advertised {length} bytes")
        return Work(wr_id, opcode, _SOURCE, length, addr, rkey)

    end.completes(_RECEIVED)
    for number in range(_ROUNDS):
        end.post_send(advertised(_READ.wr_id, WrOpcode.RDMA_READ))
        end.completes(_READ)
        end.put(Into.EXPECTED, _SOURCE, _clients_text(number))
        end.verify()
        end.post_send(_SEND)
        end.completes(_SENT, _RECEIVED, ordered=False)
        end.post_send(advertised(_WRITTEN.wr_id, WrOpcode.RDMA_WRITE))
        end.post_send(_SEND)
        end.completes(_WRITTEN, _SENT, *[_RECEIVED] * (number < _ROUNDS - 1), ordered=False)


def _clients_text(number: int) -> bytes:
    """The round's number, then ASCII from A to z over and over, starting one later each round."""
    letters = bytes(range(ord("A"), ord("z") + 1))
    text = f"rdma-ping-{number}: ".encode() + letters[number:] + letters * (_BYTES // len(letters))
    return text[: _BYTES - 1] + b"\0"
