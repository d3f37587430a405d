"""A flow of atomics, in which each must take effect exactly once."""

from collections import Counter
from collections.abc import Sequence

from verbena.models.spec.opcodes import ATOMIC_BYTES
from verbena.sim import verbs
from verbena.sim.bench.flow import Flow, VerificationError
from verbena.sim.bench.plan import Plan
from verbena.sim.host.memory import Bytes

_MODULUS = 1 << 8 * ATOMIC_BYTES
_STEP = 0x9E37_79B9_7F4A_7C15
"""It changes every byte of a word, with carries. It is odd, so no multiple of it comes round again."""
_SWAP_CYCLE = 7
"""Swaps go round so many values, so that some still succeed once QPs have overtaken each other."""


class Atomics(Flow):
    """Each message moves a word of `source` on by a step, and brings back the value that it found.

    If the order of a word's messages is certain, so are their results. If QPs race for it, the moves that
    the results tell of must join up into one walk from its first value to its last.
    """

    def __init__(self, plan: Plan, local: Sequence[verbs.QP], remote: Sequence[verbs.QP], seed: int) -> None:
        super().__init__(plan, local, remote, seed)
        self._words = 1 if plan.same_address else self._slots
        self._racing = plan.same_address and plan.qps > 1
        self._first = self.source.array.view("<u8").copy()
        self._ends = Counter([self._value(0, 0)])
        """For each value of a word that is raced for, the moves to it less the moves from it."""

    def finish(self) -> None:
        super().finish()
        expected, actual = self._first.copy(), self.source.array.view("<u8")
        if self._racing:
            if list(self._ends.values()) != [1]:
                raise VerificationError("the results do not join up, so an atomic was lost or ran twice")
            expected[0] = next(iter(self._ends))
        else:
            for word in range(self._words):
                expected[self._index(word)] = self._value(word, len(range(word, self.posted, self._words)))
        if (wrong := expected != actual).any():
            at = int(wrong.argmax())
            raise VerificationError(f"word {at} of the buffer ends as {actual[at]:#x}, not {expected[at]:#x}")

    def _aim(self, wr: verbs.SendWR) -> None:
        steps, word = divmod(wr.wr_id, self._words)
        wr.remote_addr = self._far.addr + self._offset(word)
        if self._plan.compare_swap:
            wr.opcode = verbs.WrOpcode.ATOMIC_CMP_AND_SWP
            wr.compare_add, wr.swap = self._value(word, steps), self._value(word, steps + 1)
        else:
            wr.opcode, wr.compare_add = verbs.WrOpcode.ATOMIC_FETCH_AND_ADD, _STEP

    def _check(self, number: int, got: Bytes) -> None:
        steps, word = divmod(number, self._words)
        found, in_turn = int.from_bytes(got.tobytes(), "little"), self._value(word, steps)
        if not self._racing:
            if found != in_turn:
                raise VerificationError(f"atomic {number} found {found:#x}, not {in_turn:#x}")
        elif not self._plan.compare_swap:
            self._record_move(found, (found + _STEP) % _MODULUS)
        elif found == in_turn:
            self._record_move(found, self._value(word, steps + 1))
        elif all(found != self._value(word, other) for other in range(_SWAP_CYCLE)):
            raise VerificationError(f"atomic {number} found {found:#x}, which the word never holds")

    def _record_move(self, old: int, new: int) -> None:
        for value, change in ((old, -1), (new, 1)):
            self._ends[value] += change
            if not self._ends[value]:
                del self._ends[value]

    def _index(self, word: int) -> int:
        return self._offset(word) // ATOMIC_BYTES

    def _value(self, word: int, steps: int) -> int:
        steps = steps % _SWAP_CYCLE if self._plan.compare_swap else steps
        return (int(self._first[self._index(word)]) + steps * _STEP) % _MODULUS
