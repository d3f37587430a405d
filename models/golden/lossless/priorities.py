"""Gives a frame its priority, and a priority its lane."""

from collections.abc import Collection

from verbena.models.spec.ethernet import PRIORITIES
from verbena.models.spec.headers import ETH, EtherType
from verbena.models.wire.parse import network_layer

WITH_DSCP = (EtherType.IPV4, EtherType.IPV6, EtherType.ROCE_V1)


def members(mask: int) -> list[int]:
    return [each for each in range(mask.bit_length()) if mask >> each & 1]


class Priorities:
    """`with_dscp` are the EtherTypes whose DSCP the port can see."""

    def __init__(self, with_dscp: Collection[int] = WITH_DSCP) -> None:
        self._with_dscp = with_dscp
        self.lossless = 0
        self.by_pcp, self.other = False, 0
        self.of_dscp = [dscp >> 3 for dscp in range(64)]
        self.lanes = [0] * PRIORITIES
        """Of each priority."""

    def of(self, frame: bytes) -> int:
        ethertype, start = network_layer(frame)
        if ethertype in self._with_dscp and not self.by_pcp:
            first = int.from_bytes(frame[start : start + 2].ljust(2, b"\0"))
            return self.of_dscp[first >> (2 if ethertype == EtherType.IPV4 else 6) & 0x3F]
        return int.from_bytes(frame[ETH.size : ETH.size + 1]) >> 5 if start > ETH.size else self.other

    def is_lossless(self, priority: int) -> bool:
        return bool(self.lossless >> priority & 1)

    @property
    def lossless_lanes(self) -> int:
        return sum({1 << self.lanes[each] for each in members(self.lossless)})

    def lossless_in(self, lanes: int) -> int:
        """The lossless priorities of these lanes."""
        return sum(1 << each for each in members(self.lossless) if lanes >> self.lanes[each] & 1)
