"""Setting up ports: their addresses, their links' parameters, and their states."""

from collections import Counter
from collections.abc import Mapping, Sequence

from verbena.models.spec import mad_subnet as spec
from verbena.models.spec.mad_subnet import PORT_INFO, SmpAttribute
from verbena.models.spec.port import SLS, PortState
from verbena.sim.errors import InputError
from verbena.sim.subnet.manager.devices import Device, Fields, Port
from verbena.sim.subnet.manager.settings import Settings
from verbena.sim.subnet.manager.smps import Smps
from verbena.sim.subnet.manager.tasks import gather

_STALL_COUNT = 7
_VLS = {code: vls for vls, code in spec.VL_CODES.items()}


class PortSetup:
    def __init__(self, smps: Smps, settings: Settings, lids: Mapping[Device, range], root: Device) -> None:
        self._smps, self._settings, self._lids, self._sm_lid = smps, settings, lids, lids[root][0]

    async def address(self, device: Device) -> None:
        """Gives a LID to a switch, or to a host without a link."""
        await self._set(device.home, self._address(device))

    async def activate(self, ports: Sequence[Port]) -> None:
        """Takes both ends of some links to Active. None sends until all can receive."""
        await gather(self._arm(port) for port in ports if port.state == PortState.INIT)
        for switch in dict.fromkeys(port.device for port in ports if port.device.is_switch):
            await self._map_all(switch)
        await gather(map(self._fill_tables, ports))
        await gather(map(self._open, ports))

    async def _arm(self, port: Port) -> None:
        await self._set(port, self._wanted(port), operational_vls=self._vl_code(port), state=PortState.ARMED)

    async def _open(self, port: Port) -> None:
        device, orders = port.device, {}
        if port.state == PortState.ARMED:
            orders["state"] = int(PortState.ACTIVE)
        # A host that has been away may have had another master meanwhile.
        if not device.is_switch and (port.state == PortState.ARMED if device.owned else device.inherited):
            orders["client_reregister"] = 1
        await self._set(port, self._wanted(port), **orders)

    async def _set(self, port: Port, wanted: Fields, **orders: int) -> None:
        if orders or not wanted.items() <= port.info.items():
            unchanged = dict.fromkeys(("state", "physical_state", "operational_vls", "client_reregister"), 0)
            data = PORT_INFO.pack(**port.info | unchanged | wanted | orders)
            answer = await self._smps.set(port.device, SmpAttribute.PORT_INFO, port.number, data)
            port.info = PORT_INFO.unpack(answer)

    def _address(self, device: Device) -> Fields:
        lids = self._lids[device]
        return {
            "lid": lids[0],
            "lmc": len(lids).bit_length() - 1,
            "gid_prefix": self._settings.gid_prefix,
            "sm_lid": self._sm_lid,
            "sm_sl": 0,
        }

    def _wanted(self, port: Port) -> Fields:
        settings = self._settings
        mtu = min(spec.MTU_CODES[settings.mtu], _shared(port, "mtu_cap"))
        link = {"neighbour_mtu": mtu, "high_limit": settings.high_limit}
        if port.device.is_switch or port.device.is_router:
            link |= {"hoq_life": settings.hoq_life, "stall_count": _STALL_COUNT}
        return link if port.device.is_switch else link | self._address(port.device)

    def _vl_code(self, port: Port) -> int:
        """A link's VLs are fixed once either end has left Init."""
        for end in (port, port.peer):
            if end and end.state > PortState.INIT:
                return end.info["operational_vls"]
        return min(spec.VL_CODES[self._settings.vls or max(spec.VL_CODES)], _shared(port, "vl_cap"))

    def _sl_map(self, port: Port) -> bytes:
        vls = _VLS[self._vl_code(port)]
        return spec.pack_vls([self._settings.vl_of(sl, vls) for sl in range(SLS)])

    async def _map_all(self, switch: Device) -> None:
        """Gives all of a new switch's ports, in one SMP, the map that most of them need."""
        keys = [(SmpAttribute.SL_TO_VL, spec.ALL_INPUTS | number) for number in switch.ports]
        if keys[0] not in switch.tables:
            ((usual, _),) = Counter(self._sl_map(port) for port, _ in switch.links()).most_common(1)
            await self._smps.set(switch, SmpAttribute.SL_TO_VL, spec.ALL_INPUTS | spec.ALL_OUTPUTS, usual)
            switch.tables.update(dict.fromkeys(keys, usual))

    async def _fill_tables(self, port: Port) -> None:
        device, settings = port.device, self._settings
        modifier = spec.ALL_INPUTS | port.number if device.is_switch else 0
        await self._smps.write(device, SmpAttribute.SL_TO_VL, modifier, self._sl_map(port))
        for name, block, entries in (
            ("low", spec.LOW_TABLE, settings.low),
            ("high", spec.HIGH_TABLE, settings.high),
        ):
            if entries is None:
                continue
            if len(entries) > (most := port.info[f"{name}_cap"]):
                raise InputError(f"{name} has {len(entries)} entries, and {port} has room for {most}")
            data = bytes(value for entry in entries for value in entry)
            await self._smps.write(device, SmpAttribute.VL_ARBITRATION, block << 16 | port.number, data)


def _shared(port: Port, capability: str) -> int:
    """What both ends of its link can do."""
    return min(end.info[capability] for end in (port, port.peer) if end)
