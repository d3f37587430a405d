"""The part of PortInfo that is about one link: its state, rate, VLs and lifetime."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from verbena.models.spec import mad_subnet as spec
from verbena.models.spec.mad_subnet import PhysicalState
from verbena.models.spec.port import PORT_CONTROL, PORT_STATUS, PortState, arbitration_entries
from verbena.models.spec.presets import MAX_MTU
from verbena.models.spec.rates import LANE_GBPS, WIDTHS, LinkRate
from verbena.models.spec.switch import PORT_FORWARDING
from verbena.sim.subnet.agent import require

if TYPE_CHECKING:
    from verbena.sim.port import Port

RESPONSE_TIME = 4
"""The agents answer within 4.096 us times two to this power."""

_MTU_CAP = spec.MTU_CODES[MAX_MTU]
_VLS = {code: vls for vls, code in spec.VL_CODES.items()}
_MOVES = {(PortState.INIT, PortState.ARMED), (PortState.ARMED, PortState.ACTIVE)}
_NO_EXTENDED_SPEEDS = 30


def nearest_rate(gbps: float) -> LinkRate:
    """The name for a wire that was given only its Gb/s, 4x if there is a choice."""
    rates = (LinkRate(speed, width) for speed in LANE_GBPS for width in WIDTHS)
    return min(rates, key=lambda rate: (abs(rate.gbps - gbps), rate.width != 4))


class LinkInfo:
    """One port's. Port 0 of a switch has no link, and nothing here can be set on it."""

    def __init__(self, port: Port, on_switch: bool) -> None:
        self._port, self._params = port, port.owner.params
        self._forwards = on_switch and port.number > 0
        self._enabled: dict[str, int] = {}
        self.retraining = False
        """A Set has taken the link down, and it will come up again."""

    def get(self) -> dict[str, int]:
        status, control = self._port.read(PORT_STATUS), self._port.read(PORT_CONTROL)
        lanes = self._params.lanes if self._port.number else 1
        physical = PhysicalState.POLLING if status["state"] == PortState.DOWN else PhysicalState.LINK_UP
        fields = {
            "state": status["state"],
            "physical_state": PhysicalState.DISABLED if control["disabled"] else physical,
            "down_default": PhysicalState.POLLING,
            "vl_cap": spec.VL_CODES[lanes],
            "operational_vls": spec.VL_CODES[status["vls"]],
            "mtu_cap": _MTU_CAP,
            "neighbour_mtu": control["mtu"] if 0 < control["mtu"] < _MTU_CAP else _MTU_CAP,
            "high_limit": control["high_limit"],
            **dict.fromkeys(("low_cap", "high_cap"), arbitration_entries(lanes) if self._port.number else 0),
        }
        if self._forwards:
            forwarding = self._port.read(PORT_FORWARDING)
            fields |= {"hoq_life": forwarding["hoq_life"], "stall_count": forwarding["stall_count"]}
        for name, (active, supported) in self._rates().items():
            enabled = self._enabled.get(name, supported)
            fields |= {f"{name}_active": active, f"{name}_supported": supported, f"{name}_enabled": enabled}
        return fields

    def check(self, given: Mapping[str, int]) -> None:
        if not self._port.number:
            return
        state = self._port.state
        require(given["state"] in (0, PortState.DOWN, state) or (state, given["state"]) in _MOVES)
        require(given["physical_state"] in (0, PhysicalState.POLLING, PhysicalState.DISABLED))
        require(given["down_default"] in (0, PhysicalState.POLLING))
        require(given["operational_vls"] <= spec.VL_CODES[self._params.lanes])
        require(0 < given["neighbour_mtu"] <= _MTU_CAP)
        for name, (active, _) in self._rates().items():
            # The PHY has one rate, so that one cannot be ruled out.
            enabled = given[f"{name}_enabled"]
            require(not active or not enabled or (enabled & active and enabled != _NO_EXTENDED_SPEEDS))

    def set(self, given: Mapping[str, int]) -> None:
        port = self._port
        if not port.number:
            return
        for name, (_, supported) in self._rates().items():
            if enabled := given[f"{name}_enabled"] & supported:
                self._enabled[name] = enabled
        fields = {"mtu": given["neighbour_mtu"], "high_limit": given["high_limit"]}
        if given["operational_vls"]:
            fields["vls"] = _VLS[given["operational_vls"]]
        if self._forwards:
            fields |= {"hoq_life": given["hoq_life"], "stall_count": given["stall_count"]}
        port.configure(**fields)
        if given["physical_state"] == PhysicalState.DISABLED:
            port.configure(disabled=1)
        elif given["physical_state"] or (given["state"] == PortState.DOWN != port.state):
            port.configure(disabled=1)
            port.configure(disabled=0)
            self.retraining = True
        elif given["state"] in (PortState.ARMED, PortState.ACTIVE) and given["state"] != port.state:
            port.move(PortState(given["state"]))

    def _rates(self) -> dict[str, tuple[int, int]]:
        """The active code and the mask of those supported, for the width and each kind of speed."""
        wire = self._port.wire
        rate = (wire and wire.rate) or nearest_rate(self._params.link_gbps)
        width = spec.WIDTH_CODES[rate.width]
        # The standard's masks hold every lower speed, and 1x.
        speeds = zip(spec.SPEED_FIELDS, spec.SPEED_CODES[rate.speed], strict=True)
        return {"width": (width, width | 1)} | {name: (code, max(2 * code - 1, 0)) for name, code in speeds}
