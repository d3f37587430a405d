"""A host's buffers. Each lies among guard bytes, and is wiped after use so that a late write shows."""

from collections import deque
from itertools import pairwise

from verbena.sim import verbs

WORD = 8
_LEAST_GAP, _GAP_RANGE = 8, 64
_PAGE_SIZES = (4096, 4096, 1 << 21)


def difference(actual, expected):
    wrong = [at for at, (one, other) in enumerate(zip(actual, expected, strict=True)) if one != other]
    return f"{len(wrong)} of {len(expected)} bytes are wrong, from offset {wrong[0]} to {wrong[-1]}"


class Arena:
    """Equal slots that hold the same random bytes, `blank`, whenever they are free.

    Several regions cover all of it, each with its own key, addresses and pages.
    """

    def __init__(self, pd, choose, slots, largest):
        self._pd, self._random = pd, choose
        self.blank = choose.randbytes(largest + 5 * (_LEAST_GAP + _GAP_RANGE) + WORD | 1)
        self.bytes = bytearray(self.blank) * slots
        self._free = deque(range(0, len(self.bytes), len(self.blank)))
        self._slots = slots
        self.regions = [self.register(page_size=size) for size in _PAGE_SIZES]

    def __str__(self):
        return f"the memory of {self._pd.context}"

    def register(self, **options):
        return verbs.MR(self._pd, self.bytes, addr=self._random.randrange(1 << 12, 1 << 63), **options)

    def buffer(self, length, parts=1, region=None):
        """`length` bytes in `parts` pieces, which may be empty and lie in any order at any alignment."""
        choose, slot = self._random, self._take()
        cuts = sorted(choose.randint(0, length) for _ in range(parts - 1))
        lengths = [end - start for start, end in pairwise([0, *cuts, length])]
        pieces, at = [None] * parts, slot
        for number in choose.sample(range(parts), parts) if parts > 1 else [0]:
            at += _LEAST_GAP + choose.randrange(_GAP_RANGE)
            pieces[number] = at, lengths[number], region or choose.choice(self.regions)
            at += lengths[number]
        return Buffer(self, slot, pieces)

    def word(self):
        """A buffer that atomics can work on."""
        slot, region = self._take(), self._random.choice(self.regions)
        at = slot + _LEAST_GAP + self._random.randrange(_GAP_RANGE)
        return Buffer(self, slot, [(at + -(region.addr + at) % WORD, WORD, region)])

    def give_back(self, slot):
        self._check(slot, "the guard bytes around a buffer")
        self._free.append(slot)

    def sweep(self):
        assert len(self._free) == self._slots, f"{self._slots - len(self._free)} buffers are still in use"
        for slot in self._free:
            self._check(slot, "bytes that are not in use")

    def _take(self):
        self._check(self._free[0], "bytes that are not in use")
        return self._free.popleft()

    def _check(self, slot, what):
        assert self.bytes.startswith(self.blank, slot), (
            f"in {self} at {slot}, {what} have been written: "
            f"{difference(self.bytes[slot : slot + len(self.blank)], self.blank)}"
        )


class Buffer:
    """Pieces of one slot. It is given back when each of its `users` has released it."""

    __slots__ = ("_arena", "_pieces", "_slot", "users")

    def __init__(self, arena, slot, pieces):
        self._arena, self._slot, self._pieces, self.users = arena, slot, pieces, 1

    @property
    def sges(self):
        return [verbs.SGE(region.addr + at, length, region.lkey) for at, length, region in self._pieces]

    @property
    def blank(self):
        """What it held at first."""
        blank, slot = self._arena.blank, self._slot
        return b"".join([blank[at - slot : at - slot + length] for at, length, _ in self._pieces])

    def read(self):
        memory = self._arena.bytes
        return b"".join([memory[at : at + length] for at, length, _ in self._pieces])

    def write(self, data):
        memory, done = self._arena.bytes, 0
        for at, length, _ in self._pieces:
            memory[at : at + length] = data[done : done + length]
            done += length

    def share(self):
        self.users += 1
        return self

    def release(self):
        self.users -= 1
        if not self.users:
            self.write(self.blank)
            self._arena.give_back(self._slot)
