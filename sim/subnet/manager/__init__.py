"""The built-in subnet manager, and a host's calls to its administrator."""

from verbena.models.spec.mad_subnet import SmState
from verbena.sim.subnet.manager.client import McMemberRecord, PathRecord, join_group, leave_group, query_path
from verbena.sim.subnet.manager.manager import SubnetManager

__all__ = [
    "McMemberRecord",
    "PathRecord",
    "SmState",
    "SubnetManager",
    "join_group",
    "leave_group",
    "query_path",
]
