"""Runs that meet a rare race, which the scoreboard must follow."""

import pytest

from verbena.testbench.regress.plays import Hostile


def test_an_ack_is_ignored_while_a_failed_send_waits_behind_a_read():
    Hostile(bench="rings", preset="ib10", seed=3, count=562).play()


@pytest.mark.thorough
def test_a_qp_fails_and_is_flushed_during_its_move_from_sqd_to_rts():
    Hostile(bench="rings", preset="roce100", seed=5, count=2000).play()
