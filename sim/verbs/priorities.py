"""The driver's copy of the maps by which an Ethernet port sorts frames into lanes."""

from dataclasses import dataclass

from verbena.models.spec.ethernet import PRIORITIES

DSCPS = 64


@dataclass(frozen=True)
class PriorityMaps:
    lanes: tuple[int, ...]
    """Of each priority."""
    priorities: tuple[int, ...] = tuple(dscp >> 3 for dscp in range(DSCPS))
    """Of each DSCP."""
    by_pcp: bool = False

    @classmethod
    def plain(cls, lanes: int) -> "PriorityMaps":
        """Each priority has the lane of its own number, if that is built."""
        return cls(tuple(priority if priority < lanes else 0 for priority in range(PRIORITIES)))

    def priority(self, traffic_class: int, pcp: int | None) -> int:
        """`pcp` is None for a packet with no VLAN tag."""
        return (pcp or 0) if self.by_pcp else self.priorities[traffic_class >> 2]

    def traffic_class(self, lane: int) -> int:
        """One whose packets are in that lane, or 0 if there is none."""
        classes = (dscp << 2 for dscp in range(DSCPS))
        return next((each for each in classes if self.lanes[self.priority(each, each >> 5)] == lane), 0)


def nibbles(values: tuple[int, ...]) -> int:
    """A map as its register holds it."""
    return sum(value << 4 * place for place, value in enumerate(values))
