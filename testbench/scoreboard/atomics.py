"""Atomics under the scoreboard.

An engine may report cycles after the fact, so memory may already hold an atomic's result when the model comes
to it. Each atomic therefore keeps its place among the promised writes, and waits for its number: from the
first DMA read that follows all earlier writes to it, or else from the atomic before.
"""

from collections.abc import Callable
from dataclasses import dataclass

from verbena.models.spec.opcodes import ATOMIC_BYTES
from verbena.testbench.scoreboard.mismatch import require
from verbena.testbench.scoreboard.shadow import Promise


@dataclass(eq=False)
class Pending:
    promise: Promise
    change: Callable
    before: "Pending | None"
    """The atomic before, if it had the same address and nothing has been written there since."""
    result: int | None = None

    def overlaps(self, address, length):
        return -ATOMIC_BYTES < self.promise.address - address < length


class Atomics:
    def __init__(self, shadow):
        self._shadow = shadow
        self._waiting = []
        self._last = None

    def begin(self, address, change):
        before = self._last if self._last and self._last.promise.address == address else None
        (promise,) = self._shadow.write(address, bytes(ATOMIC_BYTES))
        self._last = Pending(promise, change, before)
        self._waiting.append(self._last)

    def promised(self, promises):
        """Notes writes that are not atomics."""
        if self._last and any(self._last.overlaps(each.address, len(each.data)) for each in promises):
            self._last = None

    def rest(self):
        self._last = None

    def served(self, address, data, ok):
        for atomic in self._next_at(address, len(data)):
            if ok:
                offset = atomic.promise.address - address
                self._resolve(atomic, int.from_bytes(data[offset : offset + ATOMIC_BYTES], "little"))
            else:
                self._waiting.remove(atomic)
                atomic.promise.failed = True
                self._shadow.settle(atomic.promise)
                return

    def writing(self, address, length):
        """The RTL is about to be seen writing, so any atomic whose turn it is there must have its number."""
        for atomic in self._next_at(address, length):
            require(
                self._pass_on(atomic),
                f"the atomic at {atomic.promise.address:#x} has not read it after all earlier writes",
            )

    def suspect(self, promises):
        """The RTL has gone past these promises. True if one is an atomic that needed no read."""
        return any(self._pass_on(each) for each in list(self._waiting) if each.promise in promises)

    def _next_at(self, address, length):
        self._waiting = [atomic for atomic in self._waiting if not atomic.promise.withdrawn]
        for atomic in [atomic for atomic in self._waiting if atomic.overlaps(address, length)]:
            if atomic in self._waiting and self._shadow.is_next(atomic.promise):
                yield atomic

    def _pass_on(self, atomic):
        before = atomic.before
        if before in self._waiting:
            self._pass_on(before)
        if before is None or before.result is None:
            return False
        self._resolve(atomic, before.result)
        return True

    def _resolve(self, atomic, original):
        self._waiting.remove(atomic)
        new = atomic.change(original)
        atomic.result, atomic.before = original if new is None else new, None
        if new is None:
            self._shadow.settle(atomic.promise)
        else:
            atomic.promise.data = new.to_bytes(ATOMIC_BYTES, "little")
