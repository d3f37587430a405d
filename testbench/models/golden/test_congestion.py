"""The model's DCQCN, pacer and notification point, against figures worked out from docs/congestion.md."""

from itertools import pairwise

import pytest

from verbena.models.golden import Dcqcn
from verbena.models.golden.settings import Settings
from verbena.models.spec import congestion as c
from verbena.models.spec.codes import QpType
from verbena.models.wire import cnp, decode, is_cnp
from verbena.models.wire.control import CNP_OPCODE
from verbena.sim import dcb
from verbena.testbench.hca.rig import rigged

NEVER = 0xFF_FFFF


def algorithm(**changes):
    """Each keyword is a register, less its "DCQCN_"."""
    usual = {
        "ALPHA": {"gain": 0x4000, "initial": 0x8000},
        "ALPHA_TIMER": {"cycles": NEVER},
        "CUT": {"shift": 1, "clamp": 1},
        "TIMER": {"cycles": 1000, "threshold": 1},
        "BYTES": {"bytes": 10_000},
        "ADDITIVE": {"rate": 100},
        "HYPER": {"rate": 1000},
        "FLOOR": {"rate": 10},
    }
    settings = Settings(c.REGISTERS)
    settings.write(c.LINE_RATE, 0, {"rate": 64_000})
    for name, fields in usual.items():
        settings.write(getattr(c, f"DCQCN_{name}"), 0, fields | changes.get(name, {}))
    return Dcqcn(settings)


def test_cuts_then_fast_recovery_additive_and_hyper_increase():
    dcqcn = algorithm()
    assert dcqcn.notify(0) == [(0, 48_000)]
    assert dcqcn.notify(100) == [(100, 48_000 * (1 - 0.625 / 2))]
    assert dcqcn.advance(2100) == [(1100, 40_500), (2100, (40_500 + 48_100) / 2)]
    targets = []
    for cycle in (2200, 2300, 2400):
        dcqcn.send(cycle, 10_000)
        targets.append(dcqcn.target)
    assert targets == [48_200, 49_200, 51_200]


def test_cuts_wait_for_their_time_and_keep_the_target_without_clamp():
    dcqcn = algorithm(CUT={"cycles": 500, "clamp": 0}, FLOOR={"rate": 40_000})
    dcqcn.notify(0)
    assert dcqcn.notify(100) == dcqcn.notify(200) == []
    assert dcqcn.advance(1500) == [(500, 40_000), (1500, 52_000)]


@pytest.mark.parametrize(("periodic", "alpha"), [(1, 0.625 * 0.75), (0, 0.71875 * 0.75)])
def test_alpha_rises_by_period_or_by_cut(periodic, alpha):
    dcqcn = algorithm(ALPHA_TIMER={"cycles": 100, "periodic": periodic})
    dcqcn.notify(0)
    dcqcn.notify(50)
    dcqcn.advance(210)
    assert dcqcn.alpha == alpha


def test_pacing_ends_within_a_256th_of_the_line():
    dcqcn = algorithm()
    dcqcn.notify(0)
    assert dcqcn.advance(10**6)[-2:] == [(5000, 63_500), (6000, 0)]


def test_an_unknown_register_is_refused():
    with pytest.raises(ValueError, match="no register 'ALPHA'"):
        Dcqcn.of({"ALPHA": 1})


def test_a_paced_qp_sends_at_its_rate_and_holds_up_no_other():
    with rigged("model", "roce100", rtl="") as rig:
        dcb.set_dcqcn(rig.a, dcb.Dcqcn(cut_shift=0, initial_alpha=0.75, rate_timer_ns=10**7))
        (slow, peer), (fast, _) = (rig.raw(1 << 18, qp_type=QpType.UC, psn=psn) for psn in (0, 1000))
        peer.send(CNP_OPCODE, 0)
        rig.tb.run(100)
        assert (slow.qp.query().rate_gbps, fast.qp.query().rate_gbps) == (pytest.approx(25), None)
        slow.write(1 << 18)
        fast.write(1 << 14)
        times = {decode(each.data).bth.psn: each.time_ns for each in peer.wire.drain(10_000)}
        assert times[63] - times[13] == pytest.approx(50 * (4096 + 82) * 8 / 25, rel=0.001)
        assert times[1003] < times[3]


def test_marks_draw_cnps_an_interval_apart():
    with rigged("model", "roce100", rtl="") as rig:
        dcb.set_dcqcn(rig.a, dcb.Dcqcn(cnp_interval_ns=2000))
        end, peer = rig.raw()
        for psn in range(10):
            peer.write(psn, ack_req=0, ecn=3)
            rig.tb.run(300)
        frames = peer.wire.drain(5000)
        assert [b.time_ns - a.time_ns for a, b in pairwise(frames)] == pytest.approx([2000] * 2, abs=2)
        packet = decode(frames[0].data)
        assert is_cnp(packet)
        assert (packet.bth, packet.ipv4.dscp, packet.ipv4.ecn) == (cnp(dest_qp=peer.QPN).bth, 48, 2)
        assert end.node.counters()["np_ecn_marked_roce_packets"] == 10
