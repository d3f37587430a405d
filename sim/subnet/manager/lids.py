"""Who gets which LIDs."""

from verbena.models.spec.port import FIRST_MULTICAST_LID
from verbena.sim.errors import InputError
from verbena.sim.subnet.manager.devices import Device
from verbena.sim.subnet.manager.discovery import Fabric


class Lids:
    def __init__(self, lmc: int) -> None:
        self._lmc = lmc
        self._given: dict[int, range] = {}
        """By GUID. A device that is gone stays here, so that it finds its LIDs free when it returns."""

    def assign(self, fabric: Fabric) -> dict[Device, range]:
        """A device keeps the LID that it has, if that is aligned, fits every table and is its alone."""
        limit = min([FIRST_MULTICAST_LID, *(each.switch_info["linear_cap"] for each in fabric.switches)])
        assigned: dict[Device, range] = {}
        taken = {0}

        def give(device: Device, base: int, avoid: set[int]) -> bool:
            lids = range(base, base + self._count(device))
            if base % len(lids) or lids.stop > limit or not avoid.isdisjoint(lids):
                return False
            assigned[device] = self._given[device.guid] = lids
            taken.update(lids)
            promised.update(lids)
            return True

        promised = {0}.union(*self._given.values())
        for device in sorted(fabric, key=lambda each: self._given.get(each.guid) != each.lids):
            give(device, device.home.info["lid"], taken)
        # Hosts go first, so that switches fill the gaps that their alignment leaves.
        for device in sorted(fabric, key=lambda each: each.is_switch):
            bases = range(0, limit, self._count(device))
            if device not in assigned and not any(
                give(device, base, avoid) for avoid in (promised, taken) for base in bases
            ):
                raise InputError(
                    f"no LID is left for {device}: the forwarding tables end at LID {limit - 1}, "
                    f"and with an lmc of {self._lmc} each host takes {1 << self._lmc}"
                )
        return assigned

    def _count(self, device: Device) -> int:
        return 1 if device.is_switch else 1 << self._lmc
