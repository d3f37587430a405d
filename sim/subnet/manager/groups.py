"""Multicast groups and their members."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from verbena.models.spec.mad import FULL_MEMBER, NON_MEMBER, Status
from verbena.models.spec.port import FIRST_MULTICAST_LID, PERMISSIVE_LID
from verbena.sim.subnet.manager.devices import Device, Fields
from verbena.sim.subnet.manager.discovery import Fabric
from verbena.sim.subnet.manager.queries import RefusedError, capacity, select

_SHARED = ("qkey", "pkey", "sl", "tclass", "flow_label")
"""What a group's creator must give, and the other members must agree with."""


@dataclass
class Group:
    record: Fields
    members: dict[int, int] = field(default_factory=dict)
    """The join state of each GUID. One that loses its link stays, and is in the tree again on its return."""

    @property
    def mlid(self) -> int:
        return self.record["mlid"]

    def reaches(self, guid: int) -> bool:
        return bool(self.members[guid] & (FULL_MEMBER | NON_MEMBER))


class Groups:
    def __init__(self, fabric: Fabric, life: int) -> None:
        self._fabric, self._life = fabric, life
        self._groups: dict[int, Group] = {}

    def __iter__(self) -> Iterator[Group]:
        return iter(self._groups.values())

    def join(self, host: Device, query: Fields) -> Fields:
        _check(host, query)
        group = self._groups.get(query["mgid"]) or self._create(query)
        agrees = all(query[name] == group.record[name] for name in _SHARED if name in query)
        if not agrees or not select(query, group.record, fixed=True):
            raise RefusedError(Status.INVALID_REQUEST)
        group.members[host.guid] = state = group.members.get(host.guid, 0) | query["join_state"]
        return group.record | {"port_gid": host.gid, "join_state": state}

    def leave(self, host: Device, query: Fields) -> Fields:
        _check(host, query)
        group = self._groups.get(query["mgid"])
        if not group or not (state := group.members.get(host.guid, 0) & query["join_state"]):
            raise RefusedError(Status.INVALID_REQUEST)
        group.members[host.guid] &= ~state
        if not group.members[host.guid]:
            del group.members[host.guid]
        if not group.members:
            del self._groups[query["mgid"]]
        return group.record | {"port_gid": host.gid, "join_state": state}

    def _create(self, query: Fields) -> Group:
        """A query with an MLID is from a member of a group that an earlier manager made."""
        if not query["join_state"] & FULL_MEMBER and "mlid" not in query:
            raise RefusedError(Status.INVALID_REQUEST)
        if not all(name in query for name in _SHARED):
            raise RefusedError(Status.TOO_FEW_COMPONENTS)
        # By default, what every link can carry, so that anybody can join.
        ports = self._fabric.ports
        if not ports or not (chosen := select(query, capacity(ports, self._life))):
            raise RefusedError(Status.INVALID_REQUEST)
        record = {name: query.get(name, 0) for name in ("mgid", "hop_limit", *_SHARED)} | chosen
        record |= {"mlid": self._free_mlid(query.get("mlid", 0)), "scope": query["mgid"] >> 112 & 0xF}
        return self._groups.setdefault(query["mgid"], Group(record))

    def _free_mlid(self, wish: int) -> int:
        ends = (FIRST_MULTICAST_LID + each.switch_info["multicast_cap"] for each in self._fabric.switches)
        free = set(range(FIRST_MULTICAST_LID, min([PERMISSIVE_LID, *ends]))) - {group.mlid for group in self}
        if not free:
            raise RefusedError(Status.NO_RESOURCES)
        return wish if wish in free else min(free)


def _check(host: Device, query: Fields) -> None:
    if not {"mgid", "port_gid", "join_state"} <= query.keys():
        raise RefusedError(Status.TOO_FEW_COMPONENTS)
    if query["mgid"] >> 120 != 0xFF or query["port_gid"] != host.gid:
        raise RefusedError(Status.INVALID_GID)
    if not query["join_state"]:
        raise RefusedError(Status.INVALID_REQUEST)
