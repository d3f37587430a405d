"""The scoreboard must refuse each of these changes to a true record of the RTL."""

import pytest

from verbena.models.golden.link.packets import flow_control, flow_control_of
from verbena.models.spec.port import PORT_COUNTER, PORT_COUNTERS
from verbena.testbench.scoreboard.mismatch import MismatchError
from verbena.testbench.switch.case import rigged
from verbena.testbench.switch.faults import lose, miscounting, repeat, rewriting, swap
from verbena.testbench.switch.frames import changed, flipped


@pytest.fixture(scope="module")
def board():
    with rigged("rtl", "ib10") as rig:
        a, b = rig.plug_in(2)
        a.stream(b, 3)
        a.stream(rig.host, 1)
        a.stream(99, 1)
        rig.settle()
        assert (len(b.take()), len(rig.host.take()), a.drops()) == (3, 1, {"relay": 1})
    return rig.scoreboard


def keep_a_credit(passage):
    update = flow_control_of(passage.data)
    return {"data": flow_control(update.vl, update.fctbs, update.fccl - 1)}


def one_too_many(port, name):
    return miscounting(port, PORT_COUNTER, list(PORT_COUNTERS).index(name))


FAULTS = {
    "a_flipped_bit": (rewriting(lambda out: {"data": flipped(out.data, 30)}), r"differs at \[30\]"),
    "the_wrong_vl": (rewriting(lambda out: {"data": changed(out.data, vl=1)}), "does not send"),
    "the_wrong_port": (rewriting(lambda out: {"port": 1}), "does not send .* on port 1"),
    "marked_bad": (rewriting(lambda out: {"bad": True}), "does not send 90 bytes, marked bad"),
    "the_wrong_tid": (rewriting(lambda out: {"tag": 2}, 0), "tid is 2, not 1"),
    "a_long_gap": (rewriting(lambda out: {"last_cycle": out.last_cycle + 9}), "runs dry"),
    "a_leaked_credit": (rewriting(keep_a_credit, 1, link=True), "has come to rest with FCCL"),
    "a_lost_packet": (lose, "port 0 has not sent 90 bytes"),
    "a_repeated_packet": (repeat, "does not send"),
    "two_packets_swapped": (swap, "has overtaken"),
    "a_relay_error_too_many": (one_too_many(1, "port_rcv_switch_relay_errors"), "is 2, not 1"),
    "a_discard_too_many": (one_too_many(2, "port_xmit_discards"), "is 1, not 0"),
    "a_word_too_many": (one_too_many(2, "port_xmit_data"), "is 67, not 66"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found(board, name):
    fault, complaint = FAULTS[name]
    events = board.events.copy()
    fault(events)
    with pytest.raises(MismatchError, match=complaint):
        board.judge(board.params, events)
