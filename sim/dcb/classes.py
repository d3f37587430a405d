"""Traffic classes: which frames are in which lane, which are lossless, and how lanes share the link."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from verbena.models.spec.congestion import NOTIFY
from verbena.models.spec.ethernet import MAX_LANES, PRIORITIES
from verbena.sim.dcb.checks import members, table
from verbena.sim.errors import InputError
from verbena.sim.net.lldp import WHOLE_LINK
from verbena.sim.verbs.priorities import DSCPS, PriorityMaps

CNP_PRIORITY = NOTIFY.record.decode(NOTIFY.reset())["priority"]


@dataclass(frozen=True)
class Classes:
    """What both ends of a link should agree on. What is left as None is chosen to suit the build."""

    lossless: Sequence[int] = (3,)
    """The priorities that send and obey pauses."""
    lanes: Mapping[int, int] | None = None
    """The lane of each priority that is not in lane 0."""
    dscp: Mapping[int, int] = field(default_factory=dict)
    """The priority of each DSCP that is not to have its top three bits."""
    by_pcp: bool = False
    """The priority is that of the VLAN tag, or 0 without one."""
    weights: Mapping[int, int] = field(default_factory=dict)
    """The percentage of each lane. Those that are left out share the rest equally."""
    strict: Sequence[int] | None = None
    """The lanes that go before those with weights, the highest first."""

    def __post_init__(self) -> None:
        copies: dict[str, object] = {
            "lossless": members("lossless", "priority", self.lossless, PRIORITIES),
            "dscp": table("dscp", "DSCP", self.dscp, DSCPS, PRIORITIES - 1),
            "weights": table("weights", "lane", self.weights, MAX_LANES, WHOLE_LINK),
        }
        if self.lanes is not None:
            copies["lanes"] = table("lanes", "priority", self.lanes, PRIORITIES, MAX_LANES - 1)
        if self.strict is not None:
            copies["strict"] = members("strict", "lane", self.strict, MAX_LANES)
        for name, value in copies.items():
            object.__setattr__(self, name, value)
        if self.by_pcp not in (False, True):
            raise InputError(f"by_pcp is {self.by_pcp!r}; it must be True or False")
        if (total := sum(self.weights.values())) > WHOLE_LINK:
            raise InputError(f"the weights add up to {total}; they are percentages")
        for lane in self.weights.keys() & set(self.strict or ()):
            raise InputError(f"lane {lane} is strict, so it cannot have a weight")

    def fitted(self, lanes: int) -> Classes:
        """The same with nothing left to choose, for a build with so many lanes."""
        chosen, strict = self.lanes, self.strict
        if chosen is None:
            chosen = {priority: min(n, lanes - 1) for n, priority in enumerate(self.lossless, 1)}
            if (spare := len(chosen) + 1) < lanes and CNP_PRIORITY not in chosen:
                chosen[CNP_PRIORITY] = spare
                if strict is None and spare not in self.weights:
                    strict = (spare,)
        named = {"lanes": chosen.values(), "weights": self.weights, "strict": strict or ()}
        for name, numbers in named.items():
            if (highest := max(numbers, default=0)) >= lanes:
                raise InputError(f"{name} names lane {highest}, and the build parameter lanes is {lanes}")
        placed = replace(self, lanes={key: lane for key, lane in chosen.items() if lane}, strict=strict or ())
        rest = [lane for lane in placed._used if lane not in (*self.weights, *(strict or ()))]
        left = WHOLE_LINK - sum(self.weights.values())
        shares = {lane: (left + place) // len(rest) for place, lane in enumerate(rest)}
        return replace(placed, weights={**self.weights, **shares})

    def priority(self, dscp: int) -> int:
        return self.dscp.get(dscp, dscp >> 3)

    def lane(self, priority: int) -> int:
        if self.lanes is None:
            raise InputError("these classes leave the lanes to the build; ask fitted(lanes) of them")
        return self.lanes.get(priority, 0)

    @property
    def _maps(self) -> PriorityMaps:
        lanes, priorities = map(self.lane, range(PRIORITIES)), map(self.priority, range(DSCPS))
        return PriorityMaps(tuple(lanes), tuple(priorities), bool(self.by_pcp))

    @property
    def _used(self) -> list[int]:
        """The lanes that have a priority."""
        return sorted(set(map(self.lane, range(PRIORITIES))))

    @property
    def _lossless_lanes(self) -> set[int]:
        return set(map(self.lane, self.lossless))
