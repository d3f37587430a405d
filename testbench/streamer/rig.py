"""What the streamer's cases are given, and how they are declared."""

import random
from contextlib import contextmanager
from dataclasses import dataclass

from verbena.models.spec.opcodes import Operation
from verbena.sim.streamer import Server
from verbena.sim.testbed import Testbed

PRESETS = ("roce10", "roce100")
CASES = []


@dataclass(frozen=True)
class Case:
    function: object
    pins: dict
    cocotb: bool

    @property
    def name(self):
        return self.function.__name__


def case(*, cocotb=False, **pins):
    """With `cocotb` it is short enough for `make sim`. All run on the native harness."""
    return lambda function: CASES.append(Case(function, pins, cocotb)) or function


class Rig:
    """A streamer, which a case gives either a golden model as its server or an open wire."""

    def __init__(self, testbed, pins):
        self.testbed, self.random = testbed, random.Random(testbed.seed)
        self.streamer = testbed.add_streamer(**pins)
        self.buffer_bytes = self.streamer.params.buffer_kib << 10
        self.frames = []

    def serve(self, gbps=None, delay_ns=0, **terms):
        self.node = self.testbed.add_node(model=True)
        self.wire = self.testbed.connect(self.streamer, self.node, gbps=gbps, delay_ns=delay_ns)
        self.tap, self.server = self.wire.tap(sender=self.streamer), Server(self.node, self.streamer)
        self.server.connect(**terms)

    def offer(self, *sizes, null_end=False):
        """Returns the frames' numbers."""
        for size in sizes:
            self.frames.append(self.random.randbytes(size))
            self.streamer.offer(self.frames[-1], null_end=null_end)
        return range(len(self.frames) - len(sizes), len(self.frames))

    def take(self, numbers):
        for number in numbers:
            got = self.server.recv()
            assert (got.number, len(got.data)) == (number, len(self.frames[number]))
            assert got.data == self.frames[number]

    def pass_time(self, *, wire_bytes):
        self.testbed.run(8 * wire_bytes / self.testbed.params.link_gbps)

    def counts(self, **wanted):
        """Waits until every frame is accounted for, and checks how."""
        wanted = {"frames": len(self.frames), "delivered": 0, "dropped": 0, "lost": 0} | wanted
        self.settle()
        assert self.streamer.counters() == wanted

    def settle(self):
        def settled():
            counts = self.streamer.counters()
            return counts["delivered"] + counts["dropped"] + counts["lost"] >= len(self.frames)

        self.testbed.run_until(settled, timeout_ns=2e6)

    def data_packets(self):
        return [each for each in self.tap.packets if each.bth.opcode != Operation.READ_REQUEST]


@contextmanager
def rigged(engine, preset, case, **options):
    with Testbed(engine, preset, **options) as testbed:
        yield Rig(testbed, case.pins)
