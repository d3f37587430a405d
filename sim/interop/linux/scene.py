"""What a case is given: the guest, the node, their addresses, and what has crossed the wire."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from verbena.models.wire import Packet
from verbena.sim import cm, verbs
from verbena.sim.interop.linux.bridge import Bridge
from verbena.sim.interop.linux.ends import LinuxEnd, NodeEnd
from verbena.sim.interop.linux.machine import Machine
from verbena.sim.node import Node
from verbena.sim.verbs.addresses import mac_number
from verbena.sim.wires import Tap

TIMERS: dict[str, Any] = {"timeout": 19, "local_response_timeout": 20, "response_timeout": 20}
"""Linux takes its own from the request. These are the ones that it would have chosen: 2 s and 4 s."""


class Network(NamedTuple):
    """The addresses of one IP version, and the entries of the two GID tables that hold them."""

    ours: str
    theirs: str
    our_index: int
    their_index: int


@dataclass(frozen=True)
class Scene:
    machine: Machine
    bridge: Bridge
    node: Node
    network: Network
    leads: bool
    """The node is the requester or the client."""
    tap: Tap
    stack: ExitStack
    """Closed when the case ends."""

    def node_end(self) -> NodeEnd:
        name = f"the {'RTL' if self.node.engine == 'rtl' else 'model'}"
        return NodeEnd(self.stack, self.node, self.wait, name, self.network.ours, self.network.our_index)

    def linux_end(self) -> LinuxEnd:
        return LinuxEnd(self.stack, self.machine.terminals[0], self.network.theirs, self.network.their_index)

    def wait(self, done: Callable[[], object], otherwise: str) -> None:
        self.bridge.wait(done, otherwise)

    def listen(self, port: int) -> cm.Listener:
        return cm.listen(self.node, port)

    def connect(self, qp: verbs.QP, port: int) -> cm.Connection:
        return cm.connect(qp, self.network.theirs, port, **TIMERS)

    def await_accept(self) -> None:
        """Nothing: Linux is ready for requests before it replies."""

    def is_request(self, packet: Packet) -> bool:
        """Whether it goes from the end that leads."""
        return (packet.eth.src == mac_number(self.node.mac)) == self.leads
