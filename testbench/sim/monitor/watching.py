"""Puts a monitor on the port of every node that a testbed makes, as a user's bench would on a design's."""

from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

from verbena.sim import Testbed, verbs
from verbena.sim.engines import Observer
from verbena.sim.monitor import Monitor
from verbena.testbench.hca.ends import RawPeer

_LIVE = (verbs.QpState.RTR, verbs.QpState.RTS, verbs.QpState.SQD)


class Watch(Observer):
    """One node's monitor. It is told what a bench knows: when a connection has ended."""

    def __init__(self, params, **options):
        self.monitor = Monitor("infiniband" if params.infiniband else "ethernet", collect=True, **options)
        self._cycle_ns, self._connections = 1000 / params.clock_mhz, {}

    def frame_in(self, cycle, data, bad):
        self.monitor.received(data, bad=bad, time_ns=cycle * self._cycle_ns)

    def frame_out(self, cycle, data, bad):
        self.monitor.sent(data, bad=bad, time_ns=cycle * self._cycle_ns)

    def tap_model(self, phy, testbed):
        receive, take = phy.receive, phy._next

        def received(data, bad):
            self.monitor.received(data, bad=bad, time_ns=testbed.now_ns)
            receive(data, bad)

        def taken(start_ns):
            if frame := take(start_ns):
                self.monitor.sent(frame.data, bad=frame.bad, time_ns=testbed.now_ns)
            return frame

        phy.receive, phy._next = received, taken

    def connect(self, qp, peer_qp, path):
        peer = path.dlid or str(path.dgid)
        for old in [old for old in self._connections if old[0] == qp.qp_num or old[1:] == (peer_qp, peer)]:
            self._end(old)
        self._connections[qp.qp_num, peer_qp, peer] = qp
        self.monitor.forget(qp.qp_num, peer_qp, peer=peer)

    def end_dead_connections(self):
        for connection, qp in list(self._connections.items()):
            if qp._closed or qp.query().qp_state not in _LIVE:
                self._end(connection)

    def _end(self, connection):
        qp, peer_qp, peer = connection
        del self._connections[connection]
        self.monitor.forget(qp, peer_qp, peer=peer)


class Watches(dict):
    """By node."""

    def finish(self):
        """To be called while the testbed is open and at rest. Returns all the violations."""
        for watch in self.values():
            watch.end_dead_connections()
        return [
            each for watch in self.values() for each in (*watch.monitor.violations, *watch.monitor.owed())
        ]

    @property
    def judged(self):
        return sum(watch.monitor.counts["sent"] for watch in self.values())


@contextmanager
def watching(**options):
    """An RTL node that is given another observer is not watched. `options` are the monitors'."""
    watches, add_node, modify = Watches(), Testbed.add_node, verbs.QP.modify

    def add_watched_node(testbed, *names, model=False, observer=None, **settings):
        watch = Watch(testbed.params, **options)
        if model or testbed.engine == "model":
            node = add_node(testbed, *names, model=model, observer=observer, **settings)
            watch.tap_model(node.port._phy, testbed)
        else:
            node = add_node(testbed, *names, observer=observer or watch, **settings)
        watches[node] = watch
        return node

    def modify_and_tell(qp, state, **attrs):
        modify(qp, state, **attrs)
        if state == verbs.QpState.RTR and qp.qp_type in (verbs.QpType.RC, verbs.QpType.UC):
            watches[qp._node].connect(qp, qp._attr.dest_qp_num, qp._attr.ah_attr)

    def make_distinct_peer(peer, *arguments):
        """The cases give all their raw peers one QP number, which no network could."""
        make_peer(peer, *arguments)
        peer.QPN = next(numbers)

    make_peer, numbers = RawPeer.__init__, count(RawPeer.QPN)
    with (
        patch.object(Testbed, "add_node", add_watched_node),
        patch.object(verbs.QP, "modify", modify_and_tell),
        patch.object(RawPeer, "__init__", make_distinct_peer),
    ):
        yield watches
