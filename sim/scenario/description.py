"""A scenario once it has been read and checked: shorthands expanded, names resolved, no engine chosen.

Times are in nanoseconds from the start of the traffic.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from verbena.models.spec.presets import Parameters
from verbena.models.spec.rates import LinkRate
from verbena.models.spec.switch import SwitchParameters
from verbena.sim.scenario.places import Place


@dataclass(frozen=True)
class End:
    """A port. A host has only port 1."""

    device: str
    port: int

    def __str__(self) -> str:
        return f"{self.device}:{self.port}"


@dataclass(frozen=True, eq=False)
class Link:
    name: str
    ends: tuple[End, End]
    rate: LinkRate | None
    """None is the build's `link_gbps`."""
    delay_ns: float
    rate_place: Place

    def far(self, end: End) -> End:
        return self.ends[end == self.ends[0]]


@dataclass(frozen=True)
class Topology:
    hosts: Mapping[str, Place]
    switches: Mapping[str, Place]
    links: tuple[Link, ...]
    place: Place
    notes: tuple[str, ...] = ()
    """What was left out of another tool's file."""


@dataclass(frozen=True)
class Subnet:
    managers: tuple[str, ...]
    """The master, and then its standbys."""
    routing: str
    lmc: int
    vls: int
    sl_to_vl: tuple[int, ...]
    low: tuple[tuple[int, int], ...] | None
    """Pairs of a VL and its weight. None gives each VL the same."""
    high: tuple[tuple[int, int], ...] | None
    high_limit: int
    hoq_life_ns: float
    poll_ns: float | None
    place: Place


class Operation(StrEnum):
    WRITE = "write"
    READ = "read"
    SEND = "send"
    ATOMIC = "atomic"


@dataclass(frozen=True, eq=False)
class Flow:
    """Messages on one RC connection. Their data goes from `source` to `destination`, even in a READ."""

    name: str
    source: str
    destination: str
    operation: Operation
    size: int
    count: int
    sl: int
    start_ns: float
    mtu: int
    depth: int
    """The most messages that are outstanding."""
    ack_timeout_ns: float | None
    """None leaves it to the engine."""
    retries: int
    place: Place

    @property
    def packets(self) -> int:
        return self.count * max(-(-self.size // self.mtu), 1)


@dataclass(frozen=True)
class LinkChange:
    at_ns: float
    link: Link
    up: bool


@dataclass(frozen=True)
class Noise:
    """Packets are lost, or else corrupted, at random."""

    at_ns: float
    until_ns: float
    links: tuple[Link, ...]
    probability: float
    corrupts: bool


@dataclass(frozen=True)
class ManagerKill:
    at_ns: float
    host: str


Fault = LinkChange | Noise | ManagerKill


@dataclass(frozen=True)
class Scenario:
    name: str
    description: str
    preset: str
    hca: Parameters
    switch: SwitchParameters
    ports_fixed: bool
    """Whether `switch.ports` was asked for. If not, it may grow to suit the topology."""
    seed: int
    time_limit_ns: float
    topology: Topology
    subnet: Subnet
    flows: tuple[Flow, ...]
    faults: tuple[Fault, ...]
