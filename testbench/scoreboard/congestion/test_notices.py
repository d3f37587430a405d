"""When a QP may send a CNP, and when it must."""

import math

import pytest

from verbena.testbench.scoreboard import MismatchError
from verbena.testbench.scoreboard.congestion.notices import Notices

INTERVAL = 1000


def followed(marks, cnps, wait=100):
    """A CNP may have waited so long for the wire."""
    notices = Notices()
    for cycle in sorted([*marks, *cnps]):
        if cycle in marks:
            notices.mark(cycle, surely=True)
        else:
            notices.issued(cycle, INTERVAL, cycle - wait)
    return notices


def test_marks_within_an_interval_owe_one_more_cnp():
    notices = followed([0, 300, 600], [50])
    assert [notices.is_overdue(cycle, INTERVAL) for cycle in (1000, 1100)] == [False, True]
    assert not followed([0, 300, 600], [50, 1050]).is_overdue(9000, INTERVAL)


def test_a_cnp_that_a_pause_held_up_may_be_followed_closely():
    assert not followed([0, 300], [5000, 5010], wait=math.inf).is_overdue(9000, INTERVAL)


@pytest.mark.parametrize(
    ("marks", "cnps", "complaint"),
    [
        ([0], [50, 2000], "no marked packet"),
        ([0, 300, 600], [50, 1050, 2050], "no marked packet"),
        ([0, 300], [50, 900], "sooner than the interval"),
        ([0, 5005], [5000, 5010], "sooner than the interval"),
    ],
)
def test_a_needless_or_early_cnp_is_caught(marks, cnps, complaint):
    with pytest.raises(MismatchError, match=complaint):
        followed(marks, cnps)
