"""The other managers, and which of them all should lead."""

from typing import NamedTuple

from verbena.models.spec.mad import Method
from verbena.models.spec.mad_subnet import SM_INFO, SmpAttribute, SmState
from verbena.sim.subnet.manager.devices import Device
from verbena.sim.subnet.manager.smps import Smps


class Rival(NamedTuple):
    device: Device
    rank: tuple[int, int]
    state: int


def rank(priority: int, guid: int) -> tuple[int, int]:
    """The highest priority wins, and then the lowest GUID."""
    return priority, -guid


async def poll(smps: Smps, device: Device, own_info: bytes, control: int = 0) -> Rival | None:
    """The manager on a host, if one answers. With a `control` it is told to do that."""
    method = Method.SET if control else Method.GET
    answer = await smps.ask(device.route, SmpAttribute.SM_INFO, own_info, method, modifier=control)
    if not answer or answer.status:
        return None
    info = SM_INFO.unpack(answer.data)
    if info["state"] == SmState.INACTIVE:
        return None
    return Rival(device, rank(info["priority"], info["guid"]), info["state"])


def leader(rivals: list[Rival], own_rank: tuple[int, int]) -> Rival | None:
    """Whom a manager that is discovering must follow: any master, or else whoever will become one."""
    masters = [rival for rival in rivals if rival.state == SmState.MASTER]
    betters = [rival for rival in rivals if rival.rank > own_rank]
    return max(masters or betters, key=lambda rival: rival.rank, default=None)


def successor(rivals: list[Rival], own_rank: tuple[int, int]) -> Rival | None:
    """Whom a master must hand over to."""
    ready = [rival for rival in rivals if rival.rank > own_rank and rival.state != SmState.DISCOVERING]
    return max(ready, key=lambda rival: rival.rank, default=None)
