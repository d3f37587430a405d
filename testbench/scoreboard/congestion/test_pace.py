"""How fast a paced QP may send, and how long it may be silent."""

import pytest

from verbena.testbench.models.golden.test_congestion import NEVER, algorithm
from verbena.testbench.scoreboard import MismatchError
from verbena.testbench.scoreboard.congestion.pace import Pace

LAG = 60
PACKET_CYCLES = round((4096 + 82) * 65536 / 48_000)


def paced():
    pace = Pace(algorithm(TIMER={"cycles": NEVER}).settings, bytes_ahead=16384)
    pace.cnp(surely=True)
    pace.event(0, True, 48_000, LAG)
    return pace


def send(pace, spacing):
    for number in range(200):
        pace.sent(number * spacing, 4096, LAG)


def test_a_qp_may_send_at_its_rate_and_no_faster():
    send(paced(), PACKET_CYCLES)
    with pytest.raises(MismatchError, match="outruns its rate"):
        send(paced(), PACKET_CYCLES * 9 // 10)


def test_a_qp_may_be_silent_only_while_it_pays_for_one_packet():
    pace = paced()
    pace.sent(1000, 4096, LAG)
    assert [pace.may_lack_credit(1000 + PACKET_CYCLES + step) for step in (-1, 1)] == [True, False]
