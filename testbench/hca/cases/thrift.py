"""Work that the RTL must not waste. No result would be wrong without these, only late."""

from verbena.models.spec.codes import QpState
from verbena.sim.engines import wire_ns
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.support import FLUSHED, counting, hold, release

STEADY_BUS = {"latency_ns": 100, "stall": 0, "reorder": False}


@case(presets=NARROW, model=False)
def a_flush_costs_other_qps_no_translations(rig):
    (_, peer), (doomed, _) = rig.raw(), rig.raw()
    doomed.qp.modify(QpState.ERR)
    peer.write(0, b"first")
    peer.hears("ACK 0")
    with counting(rig.a, rx_page_miss=0):
        doomed.receive()
        assert doomed.statuses() == [FLUSHED]
        peer.write(1, b"again")
        peer.hears("ACK 1")


@case(presets=("roce100",), model=False, infiniband=False, bus=STEADY_BUS)
def a_long_frame_from_one_buffer_starts_as_soon_as_a_short_one(rig):
    """Only a gathered frame waits for a head start."""
    end, peer = rig.raw(path_mtu=4096)

    def start_ns(length):
        hold(rig.a, 0)
        end.write(length)
        peer.hears_nothing()
        released_ns = rig.tb.now_ns
        release(rig.a)
        return peer.wire.recv().time_ns - released_ns

    assert start_ns(4096) < start_ns(4) + rig.cycles_ns(4)


@case(presets=("roce100",), model=False, infiniband=False, watched=False, bus=STEADY_BUS)
def short_frames_are_taken_in_as_fast_as_the_wire_brings_them(rig):
    end, peer = rig.raw()

    def lag_ns(first, frames):
        """From the end of a burst of WRITEs to the ACK of its last."""
        last = first + frames - 1
        burst = [
            peer.writing(psn, bytes(64), end.word(), ack_req=psn == last) for psn in range(first, last + 1)
        ]
        ends_ns = rig.tb.now_ns + frames * wire_ns(len(burst[0].encode()), rig.params)
        for packet in burst:
            peer.wire.send(packet)
        return peer.wire.recv().time_ns - ends_ns

    alone_ns = lag_ns(0, 1)
    assert lag_ns(1, 400) < alone_ns + rig.cycles_ns(40)
