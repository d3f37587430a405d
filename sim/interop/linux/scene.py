"""What a case is given: the guest, the node, their addresses, and what has crossed the wire."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from verbena.models.wire import Packet
from verbena.sim.interop.linux.bridge import Bridge
from verbena.sim.interop.linux.ends import LinuxEnd, NodeEnd
from verbena.sim.interop.linux.machine import Machine
from verbena.sim.node import Node
from verbena.sim.verbs.addresses import mac_number
from verbena.sim.wires import Tap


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
        return NodeEnd(self.stack, self.node, self.bridge.wait, self.network.ours, self.network.our_index)

    def linux_end(self) -> LinuxEnd:
        return LinuxEnd(self.stack, self.machine.terminals[0], self.network.theirs, self.network.their_index)

    def is_request(self, packet: Packet) -> bool:
        """Whether it goes from the end that leads."""
        return (packet.eth.src == mac_number(self.node.mac)) == self.leads
