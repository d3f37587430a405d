"""Pauses, frozen memory and pacing, as wires and waits meet them."""

from dataclasses import replace

import pytest

from verbena.models.wire import is_mac_control
from verbena.sim import Testbed, WaitError, verbs
from verbena.sim.dcb import Classes, Dcqcn, set_classes, set_dcqcn, set_watchdogs
from verbena.sim.verbs import SendWR, WcStatus, WrOpcode
from verbena.testbench.sim.pair import ENGINES, SMALL, Pair

engines = pytest.mark.parametrize("engine", ENGINES)
LOSSLESS = {"traffic_class": 26 << 2}
LONG = 1 << 17
"""More than a node's buffers hold."""


class Stuck(Pair):
    """A long lossless WRITE to a node whose memory is frozen. It has no ACK timeout."""

    def __init__(self, engine):
        tb = Testbed(engine, SMALL)
        for node in tb.back_to_back():
            set_classes(node, Classes(), mtu=1024)
        super().__init__(tb, path_mtu=1024, timeout=0, **LOSSLESS)
        self.source, self.sink = verbs.MR(self.a.pd, LONG), verbs.MR(self.b.pd, LONG)
        self.source.array[:] = 7
        self.b.node.memory.freeze()

    def start(self):
        remote = {"remote_addr": self.sink.addr, "rkey": self.sink.rkey}
        self.a.qp.post_send(SendWR(WrOpcode.RDMA_WRITE, [self.source.sge()], **remote))

    def finish(self):
        assert self.a.cq.wait()[0].status == WcStatus.SUCCESS
        assert (self.sink.array == 7).all()


@engines
def test_frozen_memory_pauses_the_sender_and_the_wait_says_so(engine):
    p = Stuck(engine)
    tap = p.wire.tap(sender=p.b.node)
    p.start()
    with pytest.raises(WaitError) as caught:
        p.a.cq.wait()
    lines = str(caught.value).splitlines()
    assert lines[1:3] == ["node0 is paused in lane 1 by node1", "node1 holds too much in lane 1"]
    assert "  its memory is frozen" in lines
    assert p.tb.now_ns < 2e6, "a pause that is kept up is not waited out"
    assert not p.sink.array.any()
    assert p.b.node.port.held(1) > 0
    p.b.node.memory.thaw()
    p.finish()
    seen = sum(is_mac_control(frame.data) for frame in tap.frames)
    assert seen == p.b.node.port.counters("tx_pause")["tx_pause"] >= 2


def test_a_wait_outlasts_a_pause_whose_resume_is_lost():
    p = Stuck("model")
    spared = p.wire.drop(sender=p.b.node)
    p.start()
    p.tb.run_until(lambda: p.a.node.port.pauses()["paused"])
    assert not spared.hits, "a rule takes pauses only when asked to"
    spared.remove()
    lost = p.wire.drop(sender=p.b.node, link_packets=True)
    p.b.node.memory.thaw()
    p.finish()
    assert lost.hits == 1
    assert p.tb.now_ns > 0xFFFF * 512 / 10


@pytest.mark.parametrize(("side", "watchdog"), [("a", "storm_ns"), ("b", "mute_ns")])
def test_a_wait_outlasts_a_watchdog(side, watchdog):
    p = Stuck("model")
    set_watchdogs(getattr(p, side).node, **{watchdog: 2e7})
    p.start()
    p.tb.run_until(lambda: p.b.node.counters("rx_buffer_overflow")["rx_buffer_overflow"])
    assert p.tb.now_ns > 2e7
    with pytest.raises(WaitError, match="does not obey the storm" if side == "a" else "has been muted"):
        p.a.cq.wait()


def test_a_wait_outlasts_a_slow_pace():
    tb = Testbed("model", SMALL)
    slow = replace(Dcqcn.named("paper", gbps=10), min_gbps=0.01, rate_timer_ns=1e8, byte_counter=1 << 29)
    for node in tb.back_to_back():
        set_dcqcn(node, slow)
    p = Pair(tb, timeout=0)
    p.wire.rewrite(lambda packet: packet.replace(ipv4_ecn=3), sender=p.a.node, count=None)
    for _ in range(20):
        p.transfer(8192)
        tb.run(60_000)
    start_ns = tb.now_ns
    p.transfer(8192)
    assert tb.now_ns - start_ns > 3e6
    with pytest.raises(WaitError, match=r"is in RTS and paced at 0\.00999 Gb/s"):
        p.a.cq.wait()
