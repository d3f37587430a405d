"""The scoreboard must refuse each of these changes to a true record of the RTL."""

import pytest

from verbena.models.golden.ethernet_switch.ip import Ip
from verbena.models.spec import ethernet as e
from verbena.models.spec import ethernet_switch as s
from verbena.testbench.scoreboard.mismatch import MismatchError
from verbena.testbench.switch.case import rigged
from verbena.testbench.switch.ethernet.cases.bridging import STRANGER
from verbena.testbench.switch.faults import departures, lose, miscounting, repeat, rewriting, swap
from verbena.testbench.switch.frames import flipped


@pytest.fixture(scope="module")
def board():
    with rigged("rtl", "roce10") as rig:
        a, b, *others = rig.plug_all()
        rig.switch.route("10.0.0.0/8", [b.hop])
        a.make_lossless(1)
        a.limit(1, 2)
        a.stream(STRANGER, 1)
        b.stop(1)
        a.stream("10.0.0.1", 3, lane=1, ecn=1)
        a.stream(rig.host, 1)
        a.stream("11.0.0.1", 1)
        rig.settle()
        b.go()
        assert [len(end.take()) for end in (b, rig.host, *others)] == [4, 1, 1, 1, 1, 1]
        assert (len(a.hears()), a.drops()) == (2, {"no_route": 1})
    return rig.scoreboard


def flipping(at, port=2, *, link=False):
    return rewriting(lambda out: {"data": flipped(out.data, at)}, port, link=link)


def mark(passage):
    return {"data": Ip.of(passage.data).rewritten(passage.data, marked=True)}


def losing(port, *, link=False):
    return lambda events: events.pop(departures(events, port, link=link)[-1])


def one_too_many(port, name):
    return miscounting(port, s.FORWARDING_COUNTER, list(s.FORWARDING_COUNTERS).index(name))


FAULTS = {
    "a_flipped_bit": (flipping(70), r"differs at \[70\]"),
    "the_wrong_next_hop": (flipping(5), r"differs at \[5\]"),
    "the_wrong_source": (flipping(11), r"differs at \[11\]"),
    "the_wrong_checksum": (flipping(25), r"differs at \[25\]"),
    "the_wrong_port": (rewriting(lambda out: {"port": 3}), "does not send .* on port 3"),
    "marked_bad": (rewriting(lambda out: {"bad": True}), "does not send 100 bytes, marked bad"),
    "the_wrong_tid": (rewriting(lambda out: {"tag": 2}, 0), "tid is 2, not 1"),
    "cut_through": (rewriting(lambda out: {"first_cycle": 0}), "before that has come"),
    "a_needless_mark": (rewriting(mark), "a short queue has marked"),
    "a_lost_frame": (lose, "there was room for 100 bytes"),
    "a_lost_copy": (losing(4), "has left by"),
    "a_repeated_frame": (repeat, "does not send"),
    "two_frames_swapped": (swap, "has overtaken"),
    "a_wrong_pause": (flipping(11, 1, link=True), "port 1, .* a pause frame differs"),
    "a_lost_resume": (losing(1, link=True), "without resuming"),
    "a_drop_too_many": (one_too_many(1, "rx_no_route"), "rx_no_route of port 1 is 2, not 1"),
    "a_frame_too_many": (one_too_many(1, "rx_forwarded"), "is 6, not 5"),
    "a_mark_too_many": (one_too_many(2, "tx_ecn_marks"), "is 1, not 0"),
    "a_storm_drop_too_many": (one_too_many(2, "tx_storm_drops"), "is 1, not 0"),
    "a_leaked_block": (miscounting(1, e.LANE_HELD, 1), "lane 1 holds 1 blocks"),
    "a_wrong_setting": (miscounting(1, e.PRIORITY), "address 0x2804 reads"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found(board, name):
    fault, complaint = FAULTS[name]
    events = board.events.copy()
    fault(events)
    with pytest.raises(MismatchError, match=complaint):
        board.judge(board.params, events)
