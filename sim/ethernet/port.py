"""An Ethernet port, of a node or of a switch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from verbena.models.spec import congestion, ethernet_switch
from verbena.models.spec import ethernet as spec
from verbena.models.spec.register import Register
from verbena.sim.engines import Phy
from verbena.sim.errors import InputError
from verbena.sim.page import Page, whole
from verbena.sim.port import BasePort, counters_in
from verbena.sim.verbs.addresses import mac_text

if TYPE_CHECKING:
    from verbena.sim.node import Node
    from verbena.sim.switch import AnySwitch
    from verbena.sim.wires import Wire

_LINK_COUNTERS = counters_in(spec.LINK_COUNTER, spec.LINK_COUNTERS)
_SWITCH_COUNTERS = {
    **_LINK_COUNTERS,
    **counters_in(ethernet_switch.FORWARDING_COUNTER, ethernet_switch.FORWARDING_COUNTERS),
}


class EthernetPort(BasePort):
    owner: Node | AnySwitch

    def __init__(self, owner: Node | AnySwitch, number: int, page: Page, phy: Phy | None, mac: int) -> None:
        super().__init__(owner, number, page, phy)
        self.mac = mac_text(mac)
        self._counters = _SWITCH_COUNTERS if self._on_switch else _LINK_COUNTERS

    def write(self, register: Register, word: int = 0, /, **fields: int) -> None:
        """Changes these fields and keeps the others. The write has taken effect when this returns."""
        if register.access == "ro":
            raise InputError(f"{register.name} cannot be written")
        if register.access == "rw" and fields.keys() != register.record.fields.keys():
            fields = self.read(register, word) | fields
        self._page.write(register, word, **fields)
        self.pauses()

    def pauses(self) -> dict[str, int]:
        """PAUSE_STATUS: `muted`, and the masks of lanes `paused`, `pausing` and `storming`."""
        return self.read(spec.PAUSE_STATUS)

    def held(self, lane: int) -> int:
        """The blocks that a lane has in the receive buffer."""
        return self.read(spec.LANE_HELD, self._lane(lane))["blocks"]

    def queued(self, lane: int) -> int:
        """The blocks that wait for this port of a switch, at all its inputs."""
        if not self._on_switch:
            raise InputError(f"{self.owner} is a node, and only a switch's port has a queue")
        return self.read(ethernet_switch.LANE_QUEUED, self._lane(lane))["blocks"]

    @property
    def _on_switch(self) -> bool:
        return self._end is self

    def _lane(self, lane: int) -> int:
        return whole(f"a lane of {self.owner}", lane, 0, self.owner.params.lanes - 1)

    def _plugged_in(self, wire: Wire) -> None:
        super()._plugged_in(wire)
        params = self.owner.params
        if wire.gbps == params.link_gbps:  # The registers reset to that.
            return
        for at_rate in (spec.quantum,) if self._on_switch else (spec.quantum, congestion.line_rate):
            register = at_rate(wire.gbps, params.clock_mhz)
            self.write(register, **register.record.decode(register.reset()))
