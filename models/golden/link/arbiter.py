"""The choice among data VLs, by two weighted tables."""

from collections.abc import Container
from typing import NamedTuple

from verbena.models.spec.port import DEFAULT_WEIGHT, HIGH_LIMIT_BLOCKS, NO_HIGH_LIMIT, arbitration_entries


class Table:
    def __init__(self, entries: list[tuple[int, int]]) -> None:
        self.entries = entries
        """Each is a VL and its weight."""
        self._present, self._weight_left = len(entries) - 1, 0

    def search(self, ready: Container[int]) -> tuple[int, int] | None:
        """The entry that would send, and the weight that it would have."""
        vl, weight = self.entries[self._present]
        if self._weight_left > 0 and weight and vl in ready:
            return self._present, self._weight_left
        for step in range(1, len(self.entries) + 1):
            index = (self._present + step) % len(self.entries)
            vl, weight = self.entries[index]
            if weight and vl in ready:
                return index, weight
        return None

    def stand_at(self, index: int, weight_left: int) -> None:
        self._present, self._weight_left = index, weight_left


class Choice(NamedTuple):
    vl: int
    table: Table
    entry: int
    weight: int


class Arbiter:
    """`choose` changes nothing. `charge` follows it if the packet is sent."""

    def __init__(self, lanes: int) -> None:
        size = arbitration_entries(lanes)
        self.low = Table([(vl, DEFAULT_WEIGHT) if vl < lanes else (0, 0) for vl in range(size)])
        self.high = Table([(0, 0)] * size)
        self.high_limit = 0
        self._high_blocks = 0
        """Sent from the high table since the low one last sent."""

    def choose(self, ready: Container[int]) -> Choice | None:
        """`ready` holds the data VLs that have a packet and credits."""
        for table in (self.low, self.high) if self._high_has_had_its_turn else (self.high, self.low):
            if found := table.search(ready):
                entry, weight = found
                return Choice(table.entries[entry][0], table, entry, weight)
        return None

    def charge(self, choice: Choice, blocks: int) -> None:
        choice.table.stand_at(choice.entry, choice.weight - blocks)
        self._high_blocks = self._high_blocks + blocks if choice.table is self.high else 0

    @property
    def _high_has_had_its_turn(self) -> bool:
        turn = max(self.high_limit * HIGH_LIMIT_BLOCKS, 1)
        return self.high_limit != NO_HIGH_LIMIT and self._high_blocks >= turn
