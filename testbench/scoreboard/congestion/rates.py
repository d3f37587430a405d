"""Holds the rates that the RTL gives one QP to DCQCN in floating point, on the same CNPs.

The trace does not show the pacer's quiet visits, nor when it counted a packet. So where a timer or the byte
counter runs out near a CNP, the model takes each order, and keeps those that fit best.
"""

from copy import copy
from typing import NamedTuple

from verbena.models.spec import congestion as c
from verbena.testbench.scoreboard.mismatch import require

TOLERANCE = 0.02
_KEPT = 12
_PERIODS_IN_DOUBT = 3
"""A timer may run out from two rounds before an event to one after it, and its period is a round or more."""


class Compared(NamedTuple):
    """A `rate` event, in the registers' unit."""

    cycle: int
    notified: bool
    rate: int
    model: float | None
    """The rate of `Dcqcn`. None while that has lost track: see `RateFollower.give_up`."""


class RateFollower:
    """`dcqcn` is a `golden.Dcqcn` that is not yet paced. A packet may be counted `bytes_ahead` of `sent`."""

    def __init__(self, dcqcn, bytes_ahead=0):
        self._unpaced, self._settings, self._bytes_ahead = dcqcn, dcqcn.settings, bytes_ahead
        self.rate, self.history, self._unseen = 0, [], 0
        self._guesses = [(0, copy(dcqcn))]
        """Each with the sum of its errors, the best first."""

    def sent(self, size):
        for _, guess in self._guesses:
            guess.counted += size

    def unseen(self, most):
        """Up to so many bytes may have been counted."""
        self._unseen += most

    def give_up(self):
        """Until the QP's pacing ends, nothing is compared."""
        if self.rate:
            self._guesses = []

    def end(self):
        self.rate, self._unseen, self._guesses = 0, 0, [(0, copy(self._unpaced))]

    def event(self, cycle, notified, rate, lag):
        """`lag` is the most cycles between two visits."""
        require(notified or self.rate or not rate, "a QP is paced without a CNP")
        if not (notified or self.rate):
            return
        self.catch_up(cycle, lag)
        outcomes = [
            (self._error(outcome, rate), errors, outcome)
            for errors, guess in self._guesses
            for outcome in self._visits(guess, cycle, notified, lag)
        ]
        model = None
        if outcomes:
            error, _, nearest = min(outcomes, key=lambda each: each[0])
            require(error <= TOLERANCE, f"the rate becomes {rate}, and DCQCN's is {nearest.rate:.0f}")
            fitting = {
                _state(each): (old + new, each) for new, old, each in outcomes[::-1] if new <= TOLERANCE
            }
            self._guesses = sorted(fitting.values(), key=lambda each: each[0])[:_KEPT]
            model = self._guesses[0][1].rate if rate else 0
        self.history.append(Compared(cycle, bool(notified), rate, model))
        self.rate = rate
        if not rate:
            self.end()

    def catch_up(self, cycle, lag):
        """Takes the steps that are overdue. The trace has not shown them, so they may not move the rate."""
        periods = (self._settings[each]["cycles"] for each in (c.DCQCN_ALPHA_TIMER, c.DCQCN_TIMER))
        if min(periods) < lag:  # The timers may run slow.
            self.give_up()
        if not (self.rate and self._guesses):
            return
        for _, guess in self._guesses:
            self._take_overdue(guess, cycle - 2 * lag)
        moved = self._guesses[0][1].rate
        self._guesses = [each for each in self._guesses if self._error(each[1], self.rate) <= TOLERANCE]
        require(self._guesses, f"the rate stays {self.rate}, and DCQCN's has become {moved:.0f}")

    def _take_overdue(self, guess, cycle):
        while (due := min(guess.alpha_due, guess.timer_due, guess.cut_due)) < cycle:
            if due == guess.alpha_due:
                guess.end_alpha_period(due)
            elif due == guess.timer_due:
                guess.end_timer_period(due)
            else:
                guess.cut(due)
        if self._byte_period > self._bytes_ahead and guess.counted >= self._byte_period + self._bytes_ahead:
            self._count(guess)

    def _visits(self, guess, cycle, notified, lag):
        """What a visit may make of a guess."""
        soon, guesses = cycle + lag, [copy(guess)]
        alpha = (lambda g: g.alpha_due <= soon, lambda g: g.end_alpha_period(g.alpha_due))
        timer = (lambda g: g.timer_due <= soon, lambda g: g.end_timer_period(g.timer_due))
        if guess.rate:
            guesses = _maybe(guesses, *alpha, most=_PERIODS_IN_DOUBT)
        for each in guesses if notified else ():
            each.take_cnp(cycle)
            # The cut is due no sooner than now.
            each.cut_at = max(each.cut_at, cycle - self._settings[c.DCQCN_CUT]["cycles"])
        if guess.rate:
            guesses = _maybe(guesses, *alpha, most=notified)
            guesses = _maybe(guesses, *timer, most=_PERIODS_IN_DOUBT)
            guesses = _maybe(guesses, self._may_recover_unseen, self._recover_unseen)
            guesses = _maybe(guesses, self._may_have_counted, self._count)
        return _maybe(guesses, lambda g: g.cut_due <= soon, lambda g: g.cut(cycle))

    def _count(self, guess):
        """A guess that is behind the pacer must not lose its overshoot."""
        rest = guess.counted - self._byte_period
        guess.end_byte_period()
        guess.counted = rest

    def _may_have_counted(self, guess):
        return guess.counted + self._unseen + self._bytes_ahead >= self._byte_period

    def _may_recover_unseen(self, guess):
        """Fast recovery does not move a rate that is at its target."""
        recovering = (
            max(guess.timer_periods, guess.byte_periods + 1) <= self._settings[c.DCQCN_TIMER]["threshold"]
        )
        return recovering and abs(guess.target - guess.rate) <= 2 and self._may_have_counted(guess)

    def _recover_unseen(self, guess):
        while self._may_recover_unseen(guess):
            self._count(guess)

    @property
    def _byte_period(self):
        return self._settings[c.DCQCN_BYTES]["bytes"]

    def _error(self, guess, rate):
        """A QP that is not paced has the line's rate. One unit is lost in rounding."""
        rate = rate or self._settings[c.LINE_RATE]["rate"]
        return max(abs(rate - guess.rate) - 1, 0) / guess.rate


def _maybe(guesses, is_possible, step, most=1):
    """The guesses as they are, and after each number of steps up to `most`."""
    stepped = [copy(guess) for guess in guesses if most and is_possible(guess)]
    for guess in stepped:
        step(guess)
    return _maybe(stepped, is_possible, step, most - 1) + guesses if stepped else guesses


def _state(guess):
    return tuple(vars(guess).values())
