"""The node's side of `ibv_rc_pingpong`.

The program swaps addresses over TCP, which the node has not, so `nc` carries them inside the guest.
"""

import re

from verbena.models.spec.codes import QpType, WcOpcode, WrOpcode
from verbena.sim.interop.checks import expect
from verbena.sim.interop.linux.ends import Completion, Into, NodeEnd, Peer, Settings, Work
from verbena.sim.interop.linux.scene import Scene
from verbena.sim.interop.linux.terminal import Terminal
from verbena.sim.verbs.addresses import gid_number

_PORT = 18515
_ROUNDS, _BYTES = 5, 5001
_FILLER = b"\x7b"
"""What the program's buffer holds at first. After that it sends what it last received."""
_INBOX, _OUTBOX = 100, 10_000
_SENT, _RECEIVED = Completion(1, opcode=WcOpcode.SEND), Completion(2, opcode=WcOpcode.RECV, length=_BYTES)
_AWAIT_LISTENER = f"until grep -q ':{_PORT:X} .* 0A ' /proc/net/tcp /proc/net/tcp6; do usleep 10000; done"


def run(scene: Scene) -> str:
    program, courier, helper = scene.machine.terminals
    end, network = scene.node_end(), scene.network
    end.create(QpType.RC)
    end.psn = 0xABCDEF
    command = f"ibv_rc_pingpong --events --gid-idx {network.their_index} --iters {_ROUNDS} --size {_BYTES}"
    # Its messages end with a NUL, and the terminal's with a newline.
    relay = rf"tr '\n' '\0' | nc {'127.0.0.1' if scene.leads else '-l -p'} {_PORT} | tr '\0' '\n'"
    commands = {program: command if scene.leads else f"{command} 127.0.0.1", courier: relay}
    server, client = (program, courier) if scene.leads else (courier, program)
    with server.running(commands[server]):
        helper.run(_AWAIT_LISTENER)
        with client.running(commands[client]):
            _swap_addresses(scene, end, courier)
            _play(end, scene.leads)
            report = program.finish()
    expect(any(line.startswith(f"{_ROUNDS} iters in") for line in report), f"it ended with {report[-1:]}")
    end.completes()
    return f"{_ROUNDS} rounds of {_BYTES:,} bytes, and Linux echoed each pattern"


def _swap_addresses(scene: Scene, end: NodeEnd, courier: Terminal) -> None:
    own = f"0000:{end.qp_num:06x}:{end.psn:06x}:{gid_number(end.address):032x}"
    if scene.leads:
        courier.write(own)
    theirs = courier.read()
    expect(
        re.fullmatch(rf"0000(:\w{{6}}){{2}}:{gid_number(scene.network.theirs):032x}", theirs),
        f"it sent {theirs}",
    )
    qp_num, psn = (int(field, 16) for field in theirs.split(":")[1:3])
    end.connect(Peer(scene.network.theirs, qp_num, psn), Settings())
    for _ in range(_ROUNDS):
        end.post_recv(_RECEIVED.wr_id, _INBOX, _BYTES)
    courier.write("done" if scene.leads else own)


def _play(end: NodeEnd, leads: bool) -> None:
    if not leads:
        end.put(Into.EXPECTED, _INBOX, _FILLER * _BYTES)
        end.completes(_RECEIVED)
        end.verify()
    for number in range(_ROUNDS):
        end.fill(Into.BOTH, _OUTBOX, _BYTES, number)
        answered = leads or number < _ROUNDS - 1
        if answered:
            end.fill(Into.EXPECTED, _INBOX, _BYTES, number)
        end.post_send(Work(_SENT.wr_id, WrOpcode.SEND, _OUTBOX, _BYTES))
        end.completes(_SENT, *[_RECEIVED] * answered, ordered=False)
        end.verify()
