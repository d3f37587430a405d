"""The software beside an HCA, a switch or a router's port: its agents, its traps, and its MAD transport."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from verbena.models.spec.mad import Method, MgmtClass
from verbena.models.spec.mad_subnet import NOTICE, TRAP_DETAILS, NoticeType, SmpAttribute, Trap
from verbena.sim.errors import InputError
from verbena.sim.router import Router, RouterPort
from verbena.sim.subnet.agent import respond
from verbena.sim.subnet.links import HcaLink, Link, RouterLink, SwitchLink
from verbena.sim.subnet.mad import Mad, Peer
from verbena.sim.subnet.performance import PerformanceAgent
from verbena.sim.subnet.subnet_agent import SubnetAgent
from verbena.sim.subnet.tables import HcaTables, PortZero, RouterTables, SwitchTables, Tables
from verbena.sim.subnet.transport import Transport
from verbena.sim.switch import Switch

if TYPE_CHECKING:
    from verbena.sim.node import Node
    from verbena.sim.port import Port
    from verbena.sim.testbed import Testbed

_TRAP_RETRIES = 7
_RETRAIN_NS = 2000.0
"""How long the answer to a Set that took a link down is held, since it may have to leave by that link."""
_NOTICE_TYPES = {
    Trap.LINK_CHANGED: NoticeType.URGENT,
    Trap.CAPABILITIES_CHANGED: NoticeType.INFORMATION,
    Trap.BAD_M_KEY: NoticeType.SECURITY,
}


class Firmware(Transport):
    """It acts only through QP0 and QP1, or a switch's port 0, and registers."""

    def __init__(self, device: Node | Switch | Router, tables: Tables, link: Link) -> None:
        super().__init__(cast("Testbed", device._clock), link)
        self._tables = tables
        self._subnet, self._performance = SubnetAgent(tables), PerformanceAgent(tables.ports)
        self._traps: dict[Trap, dict[str, int] | None] = {}
        """Those not yet repressed, each with the details of the next if its cause has come again."""

    @property
    def lid(self) -> int:
        """The device's, or 0 while it has none."""
        return self._tables.own.lid

    @property
    def sm(self) -> Peer | None:
        """The master subnet manager, once one has said where it is."""
        kept = self._subnet.kept
        return Peer(kept["sm_lid"], kept["sm_sl"]) if kept["sm_lid"] else None

    @property
    def is_sm(self) -> bool:
        """PortInfo's bit that says a manager runs here. A change is reported to the master."""
        return self._subnet.is_sm

    @is_sm.setter
    def is_sm(self, value: bool) -> None:
        if value != self._subnet.is_sm:
            self._subnet.is_sm = value
            self._trap(Trap.CAPABILITIES_CHANGED, self._subnet.capabilities)

    def announce_cm(self) -> None:
        """Sets PortInfo's bit that says a connection manager runs here, and reports that to the master."""
        self._subnet.has_cm = True
        self._trap(Trap.CAPABILITIES_CHANGED, self._subnet.capabilities)

    def on_reregister(self, call: Callable[[], None]) -> None:
        """Calls back whenever a manager asks its clients to register again."""
        self._subnet.reregister.append(call)

    def _serve(self, mad: Mad, sender: Peer) -> None:
        if mad.mgmt_class == MgmtClass.PERFORMANCE:
            self.send(respond(self._performance.attributes, mad, sender.port), sender)
        elif not mad.is_smp or mad.method == Method.TRAP:
            super()._serve(mad, sender)
        elif not self._subnet.admits(mad, self._testbed.now_ns):
            names = ("method", "attribute", "modifier", "m_key")
            self._trap(Trap.BAD_M_KEY, {"lid": sender.lid} | {name: getattr(mad, name) for name in names})
        elif mad.attribute == SmpAttribute.SM_INFO:
            super()._serve(mad, sender)
        else:
            self._serve_smp(mad, sender)

    def _serve_smp(self, mad: Mad, sender: Peer) -> None:
        answer = respond(self._subnet.attributes, mad, sender.port)
        if link := next((link for link in self._subnet.links.values() if link.retraining), None):
            link.retraining = False
            again = partial(self._serve_smp, mad.replace(method=Method.GET, m_key=self._m_key), sender)
            self._testbed._at(self._testbed.now_ns + _RETRAIN_NS, again)
        else:
            self.send(self._subnet.censored(mad, answer), sender)

    @property
    def _m_key(self) -> int:
        return self._subnet.kept["m_key"]

    def _trap(self, trap: Trap, details: dict[str, int]) -> None:
        if trap in self._traps:
            self._traps[trap] = details
        elif self.sm and self.lid:
            notice = NOTICE.pack(
                generic=1,
                type=_NOTICE_TYPES[trap],
                producer=self._tables.node_type,
                trap=trap,
                issuer_lid=self.lid,
                details=TRAP_DETAILS[trap].encode(**{"lid": self.lid} | details),
            )
            mad = Mad.of(MgmtClass.SUBNET, Method.TRAP, SmpAttribute.NOTICE, notice, m_key=self._m_key)
            self._traps[trap] = None
            self.request(mad, self.sm, partial(self._trap_ended, trap), retries=_TRAP_RETRIES)

    def _trap_ended(self, trap: Trap, repression: Mad | None) -> None:
        if (details := self._traps.pop(trap)) is not None:
            self._trap(trap, details)


class _SwitchFirmware(Firmware):
    _tables: SwitchTables

    def __init__(self, switch: Switch) -> None:
        own = PortZero()
        super().__init__(switch, SwitchTables(switch, own), SwitchLink(switch, own))
        self._switch = switch

    def _work(self) -> bool:
        if self._switch.irq and self._switch.changes():
            self._tables.port_state_change = True
            self._trap(Trap.LINK_CHANGED, {})
        return super()._work()


def agents_of(port: Port) -> Firmware:
    """Starts those that answer for a port. A router has a set for each, since each is in its own subnet."""
    owner = port.owner
    return start_agents(owner.port(port.number) if isinstance(owner, Router) else owner)


def start_agents(device: Node | Switch | RouterPort) -> Firmware:
    """Starts a device's firmware, unless it runs. A node's takes QP0, QP1, a PD, a CQ, a region and 4 AHs."""
    if isinstance(device, Router):
        raise InputError(f"{device} is a router, whose ports each have their own agents; name one")
    if isinstance(device, RouterPort) and not device.number:
        raise InputError(f"{device} is in no subnet, so it has no agents")
    if device.firmware is None:
        if isinstance(device, Switch):
            device.firmware = _SwitchFirmware(device)
        elif isinstance(device, RouterPort):
            tables = RouterTables(device)
            device.firmware = Firmware(device.owner, tables, RouterLink(device, tables.addresses))
        elif device.params.infiniband:
            device.firmware = Firmware(device, HcaTables(device), HcaLink(device))
        else:
            raise InputError(f"{device} is on Ethernet, which has no subnet agents")
    return device.firmware
