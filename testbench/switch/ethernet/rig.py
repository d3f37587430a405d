"""What a case of the Ethernet switch is given."""

from collections import deque

from verbena.models.spec import ethernet_switch as s
from verbena.models.spec.port import BLOCK_BYTES
from verbena.testbench.switch.base import BaseRig
from verbena.testbench.switch.ethernet.ends import Host, Peer
from verbena.testbench.switch.ethernet.frames import PRIORITY_OF_LANE, lane_of
from verbena.testbench.switch.ethernet.scoreboard import Scoreboard

_STEP_BYTES = 2048
_MOST_STEPS = 2000


class EthernetRig(BaseRig):
    SCOREBOARD = Scoreboard

    def __init__(self, testbed):
        super().__init__(testbed)
        self.lanes = range(self.params.lanes)
        self.capacity = self.params.buffer_kib * 1024 // BLOCK_BYTES
        """The blocks in each input's buffer."""
        self.host = Host(self, 0)

    @property
    def all_ports(self):
        """Those in use. Reading the others' registers would take most of a case's time under cocotb."""
        return [end.port for end in (self.host, *self.peers)]

    def plug(self, *, gbps=None):
        """A `Peer` on the next port."""
        self.peers.append(peer := Peer(self, len(self.peers) + 1, gbps=gbps))
        self.expect_traffic(0, peer.wire.gbps)
        return peer

    def plug_all(self):
        """A case that floods needs them all, or `settle` would not see the copies leave."""
        return self.plug_in(self.params.ports)

    def write_entry(self, register, key, **fields):
        """Writes to one of the tables with no check, unlike `switch.station` and `switch.route`."""
        for word in range(s.KEY.count):
            self.switch.write(s.KEY, word, word=key >> 32 * word & 0xFFFFFFFF)
        self.switch.write(register, **fields)
        self.switch.read(s.STATUS)

    def pour(self, supplies):
        """Each peer sends its IP packets in order, and waits while the next one's priority is paused.

        It is as slow to obey as a real one: it may send 2 KiB and a frame after a pause.
        """
        queues, step_ns = {peer: deque(each) for peer, each in supplies.items()}, self.wire_ns(_STEP_BYTES)
        free_ns = dict.fromkeys(queues, 0)
        for _ in range(_MOST_STEPS):
            now = self.tb.now_ns
            for peer, queue in queues.items():
                while queue and free_ns[peer] < now + step_ns:
                    if peer.is_paused(PRIORITY_OF_LANE[lane_of(queue[0])]):
                        break
                    free_ns[peer] = max(free_ns[peer], now) + self.wire_ns(len(queue[0]), peer.wire.gbps)
                    peer.send(queue.popleft())
            self.tb.run(step_ns)
            if not any(queues.values()):
                self.settle()
                return
        raise AssertionError(f"ports {[peer.number for peer in queues if queues[peer]]} are never resumed")

    def finish(self):
        """Every buffer and every queue must be empty too."""
        self.settle()
        for port in self.all_ports:
            left = [(port.held(lane), port.queued(lane)) for lane in self.lanes]
            assert left == [(0, 0)] * len(left), f"the lanes of {port} still hold and queue {left}"
            assert not port.pauses()["pausing"], f"{port} is empty, and still pausing"
        super().finish()
