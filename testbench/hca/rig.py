"""What a directed case is given: a testbed whose RTL nodes are under the scoreboard, and short cuts."""

import random
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from verbena.models.spec import registers
from verbena.models.spec.codes import QpState, QpType
from verbena.sim import Testbed, verbs
from verbena.testbench.hca.ends import PSNS, QKEY, End, RawPeer, gist, on_link
from verbena.testbench.scoreboard import Scoreboard

__all__ = ["PSNS", "QKEY", "End", "RawPeer", "Rig", "gist", "rigged"]

_QP_OPTIONS = ("qp_type", "srq", "max_send_sge", "max_inline_data", "qp_num", "pd")
_SETTLING_ROUNDS = 200
_LIDS = {"a": 0x0A80, "b": 0xB500}


def _take_options(attrs):
    """Removes what is for `Rig.end` from a QP's attributes."""
    return {name: attrs.pop(name) for name in _QP_OPTIONS if name in attrs}


class Rig:
    """Nodes `a` and `b` come into being when first used. `rtl` names those that are not the model.

    On InfiniBand each has a LID, and maps the SLs to its VLs in turn. `witness` makes of each scoreboard the
    observer that its node is given in its place.
    """

    def __init__(self, testbed, rtl, tick, watched=True, witness=None):
        self.tb, self.params = testbed, testbed.params
        self.random = random.Random(testbed.seed)
        self.scoreboards = {}
        self._rtl, self._tick, self._watched, self._witness = rtl, tick, watched, witness
        bus = testbed.bus
        round_trip_ns = max(bus.latency_ns, bus.write_latency_ns or 0) * (2 if bus.reorder else 1)
        self._cycle_ns = 1000 / self.params.clock_mhz
        self.quiet_ns = (5 * round_trip_ns + 600 * self._cycle_ns) / (1 - bus.stall)
        """A node that has been given a short packet has answered within this time."""

    @cached_property
    def a(self):
        return self._node("a")

    @cached_property
    def b(self):
        return self._node("b")

    @cached_property
    def wire(self):
        """The wire between `a` and `b`."""
        return self.tb.connect(self.a, self.b)

    def cycles_ns(self, cycles):
        return cycles * self._cycle_ns

    def noise(self, length):
        return np.frombuffer(self.random.randbytes(length), np.uint8).copy()

    def end(self, node, size=1 << 14, depth=32, cq=None, **options):
        """A QP in RESET, on a node or another of its contexts. `options` are `pd` and those of `verbs.QP`."""
        return End(self, node, size, depth, cq, **options)

    def pair(self, size=1 << 14, depth=32, **attrs):
        """Connected QPs on `a` and `b`. `attrs` are those of `end` and `verbs.connect`. An `srq` is b's."""
        assert self.wire
        options = _take_options(attrs)
        a = self.end(self.a, size, depth, **options | {"srq": None})
        b = self.end(self.b, size, depth, **options)
        self.join(a, b, **attrs)
        return a, b

    def join(self, a, b, **attrs):
        """Takes two ends to RTS, each the other's peer. On UD, their sends then go to each other."""
        a.peer, b.peer, attrs = b, a, on_link(self.params, attrs)
        index = attrs.pop("sgid_index", None)
        if a.qp_type is not QpType.UD:
            if index is not None and self.params.infiniband:
                attrs = {"is_global": True} | attrs
            verbs.connect(a.qp, b.qp, sgid_index=index or 0, **attrs)
            return
        attrs = {"qkey": QKEY} | attrs
        for end in (a, b):
            end.bring_up(QpState.RTS, **attrs)
            end.aim(self.path(end.peer.node, index, attrs.get("sl", 0)), end.peer.qp.qp_num, attrs["qkey"])

    def path(self, node, sgid_index=None, sl=0):
        """The way to a node, between the GID entries `sgid_index`, which is as for a `RawPeer`."""
        index = sgid_index or 0
        gids = {"dgid": node.query_gid(index).address, "sgid_index": index}
        if not self.params.infiniband:
            return verbs.AHAttr(dmac=node.mac, **gids)
        return verbs.AHAttr(dlid=node.lid, sl=sl, **({} if sgid_index is None else gids))

    def raw(self, size=1 << 14, depth=32, cq=None, *, context=None, wire=None, sgid_index=None, **attrs):
        """A QP on `a`, and its peer. `attrs` are those of `end` and `RawPeer.connect`."""
        end = self.end(context or self.a, size, depth, cq, **_take_options(attrs))
        peer = RawPeer(end, wire or self.a.wire or self.tb.open_wire(self.a), self.quiet_ns, sgid_index)
        peer.connect(**attrs)
        return end, peer

    def settle(self):
        """Runs until every RTL node is at rest, which is when its scoreboard checks that nothing is owed."""
        for _ in range(_SETTLING_ROUNDS):
            for node in self.scoreboards:
                node.driver.read(registers.ID)
            wait = max((board.cycles_until_rest for board in self.scoreboards.values()), default=0)
            if not wait:
                return
            self.tb.run(wait * self._cycle_ns)
        raise AssertionError("the case ends with traffic that never stops")

    def _node(self, name):
        board = None
        if name in self._rtl and self._watched:
            board = Scoreboard(name, bus=self.tb.bus)
        observer = self._witness(board) if board and self._witness else board
        node = self.tb.add_node(name, model=name not in self._rtl, observer=observer)
        if board:
            self.scoreboards[node] = board
        if self._tick:
            node.driver.write(registers.TICK, cycles=self._tick)
        if self.params.infiniband:
            node.set_lid(_LIDS[name])
            node.map_sls([sl % self.params.lanes for sl in range(16)])
        return node


@contextmanager
def rigged(engine, params, *, rtl, tick=None, watched=True, witness=None, **options):
    """A rig that ends by bringing its nodes to rest and checking their counters and stray accesses."""
    with Testbed(engine, params, **options) as testbed:
        rig = Rig(testbed, rtl, tick, watched, witness)
        yield rig
        rig.settle()
        for node in rig.scoreboards:
            node.counters()
            if params.infiniband:
                node.port.counters()
        for node in testbed.nodes:
            assert not node.memory.faults, f"{node}: {node.memory.faults[0]}"
