"""The settings of one Ethernet port, of a node or of a switch."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from verbena.models.spec import ethernet, ethernet_switch, registers
from verbena.models.spec.codes import QpState
from verbena.models.spec.port import BLOCK_BYTES
from verbena.models.spec.presets import MAX_MTU
from verbena.sim.dcb.checks import real
from verbena.sim.dcb.classes import Classes
from verbena.sim.dcb.thresholds import NS_PER_METRE, Link, Thresholds, blocks, divide
from verbena.sim.errors import InputError
from verbena.sim.ethernet import EthernetPort
from verbena.sim.node import Node
from verbena.sim.page import whole
from verbena.sim.verbs.paths import priority
from verbena.sim.verbs.priorities import nibbles

UNWIRED_METRES = 100
MOST_LEVEL_BYTES = (ethernet_switch.NO_MARKING - 1) * BLOCK_BYTES
"""Thresholds have 16 bits, and the highest value means none."""
_ALPHA_CODES = {2.0 ** (code - ethernet.ALPHA_ONE): code for code in range(1, 16)}
_DSCPS_IN_A_WORD = 8
_SPARE_WEIGHT = ethernet.LANE_SHARE.record.decode(ethernet.LANE_SHARE.reset())["weight"]
"""Of a lane that no priority is in. A QP may still be, and should not starve."""


class LosslessWarning(UserWarning):
    """A port has been given settings with which it may drop frames of a lossless priority."""


class Setting(NamedTuple):
    """The arguments of `set_classes`."""

    classes: Classes
    mtu: int = MAX_MTU
    length_m: float | None = None
    xoff: int | None = None
    alpha: float | None = None


given: WeakKeyDictionary[EthernetPort, Setting] = WeakKeyDictionary()
"""What each port was last given by its user, as opposed to by DCBX."""


def set_classes(
    port: EthernetPort | Node,
    classes: Classes,
    *,
    mtu: int = MAX_MTU,
    length_m: float | None = None,
    xoff: int | None = None,
    alpha: float | None = None,
) -> Thresholds:
    """Gives a port its classes, and divides its buffer to suit them and its wire.

    `mtu` is the largest payload on the link, in any priority. `xoff` is a fixed limit in bytes for each
    lossless lane, and `alpha` the multiple of the free shared bytes that a lane may hold.
    """
    port, setting = ethernet_port(port), Setting(classes, mtu, length_m, xoff, alpha)
    thresholds = plan(port, setting)
    apply(port, thresholds)
    given[port] = setting
    for message in thresholds.warnings:
        warnings.warn(message, LosslessWarning, stacklevel=2)
    return thresholds


def set_watchdogs(
    port: EthernetPort | Node,
    *,
    mute_ns: float | None = None,
    storm_ns: float | None = None,
    calm_ns: float | None = None,
) -> None:
    """Sets both watchdogs in ticks of the present length, and ends any muting. None turns one off.

    A storm ends after `calm_ns` without a pause: by default, twice `storm_ns`.
    """
    port = ethernet_port(port)
    owner = port.owner
    tick = owner.driver.read(registers.TICK) if isinstance(owner, Node) else owner.read(registers.TICK)
    tick_ns, most = tick["cycles"] * 1000 / owner.params.clock_mhz, ethernet.MUTE_AFTER.record["ticks"].mask

    def ticks(name: str, ns: float | None) -> int:
        return 0 if ns is None else max(math.ceil(real(name, ns, 1, most * tick_ns) / tick_ns), 1)

    mute, storm, calm = ticks("mute_ns", mute_ns), ticks("storm_ns", storm_ns), ticks("calm_ns", calm_ns)
    port.write(ethernet.MUTE_AFTER, ticks=mute)
    port.write(ethernet.STORM_CALM, ticks=calm or min(2 * storm, most))
    port.write(ethernet.STORM_AFTER, ticks=storm)


def set_ecn(port: EthernetPort, lane: int, *, kmin: int | None, kmax: int = 0, pmax: float = 1) -> None:
    """Marks packets that leave a switch's port by the bytes that wait there. `kmin=None` marks none."""
    port = ethernet_port(port)
    if isinstance(port.owner, Node):
        raise InputError(f"{port.owner} is a node, and only a switch marks packets")
    lane = whole("lane", lane, 0, port.owner.params.lanes - 1)
    low = high = ethernet_switch.NO_MARKING
    slope = 0
    if kmin is not None:
        check_marking(kmin, kmax, pmax)
        low, high = round(kmin / BLOCK_BYTES), round(kmax / BLOCK_BYTES)
        certain = 1 << ethernet_switch.SLOPE_BITS
        slope = min(round(pmax * certain / max(high - low, 1)), certain - 1)
    port.write(ethernet_switch.ECN_SLOPE, lane, per_block=slope)
    port.write(ethernet_switch.ECN_LEVELS, lane, low=low, high=high)


def check_marking(kmin: int, kmax: int, pmax: float) -> None:
    real("kmax", kmax, real("kmin", kmin, 0, MOST_LEVEL_BYTES), MOST_LEVEL_BYTES)
    real("pmax", pmax, 0, 1)


def ethernet_port(end: EthernetPort | Node) -> EthernetPort:
    port = end.port if isinstance(end, Node) else end
    if not isinstance(port, EthernetPort):
        raise InputError(f"{end!r} is not an Ethernet port, such as node.port or switch.port(1) on RoCE")
    return port


def plan(port: EthernetPort, setting: Setting) -> Thresholds:
    """Checks a setting, and works out what to write for it."""
    classes, mtu, length_m, xoff, alpha = setting
    if not isinstance(classes, Classes):
        raise InputError(f"classes is {classes!r}; it must be a Classes")
    if alpha is not None and alpha not in list(_ALPHA_CODES):
        raise InputError(f"alpha is {alpha!r}; it must be a power of two from 1/128 to 128")
    xoff = None if xoff is None else whole("xoff", xoff, 1, MOST_LEVEL_BYTES)
    owner, wire = port.owner, port.wire
    delay_ns = wire.delay_ns if wire else UNWIRED_METRES * NS_PER_METRE
    planned_ns = delay_ns if length_m is None else real("length_m", length_m, 0, 1e8) * NS_PER_METRE
    gbps = wire.gbps if wire else owner.params.link_gbps
    link = Link(gbps, planned_ns, owner.params.clock_mhz, whole("mtu", mtu, 256, MAX_MTU))
    buffer_kib = owner.params.rx_pool_kib if isinstance(owner, Node) else owner.params.buffer_kib
    classes = classes.fitted(owner.params.lanes)
    thresholds = divide(classes, buffer_kib, link, xoff, alpha)
    problems = list(thresholds.warnings)
    if wire and classes.lossless and link.headroom_blocks < replace(link, delay_ns=delay_ns).headroom_blocks:
        problems.append(f"its headroom is for {length_m:g} m, and its wire has {delay_ns / NS_PER_METRE:g}")
    if isinstance(owner, Node):
        problems += _misplaced(owner, classes)
    return replace(thresholds, warnings=tuple(f"{port} cannot be lossless: {each}" for each in problems))


def apply(port: EthernetPort, thresholds: Thresholds) -> None:
    classes, maps = thresholds.classes, thresholds.classes._maps
    port.write(ethernet.BUFFER, shared=blocks(thresholds.shared), resume=blocks(thresholds.resume))
    for lane in range(port.owner.params.lanes):
        alpha = _ALPHA_CODES.get(thresholds.alpha.get(lane, 0), 0)
        port.write(ethernet.LANE_BUFFER, lane, reserved=blocks(thresholds.reserved.get(lane, 0)), alpha=alpha)
        strict = lane in (classes.strict or ())
        port.write(ethernet.LANE_SHARE, lane, weight=classes.weights.get(lane, _SPARE_WEIGHT), strict=strict)
    for word in range(ethernet.DSCP_MAP.count):
        part = maps.priorities[word * _DSCPS_IN_A_WORD :][:_DSCPS_IN_A_WORD]
        port.write(ethernet.DSCP_MAP, word, priorities=nibbles(part))
    port.write(ethernet.LANE_MAP, lanes=nibbles(maps.lanes))
    port.write(
        ethernet.PRIORITY, lossless=sum(1 << each for each in classes.lossless), by_pcp=maps.by_pcp, other=0
    )
    if isinstance(port.owner, Node):
        port.owner._maps = maps


def _misplaced(node: Node, classes: Classes) -> Iterator[str]:
    """The first QP that is sending a lossless priority from a lane that would not obey its pauses."""
    maps = classes._maps
    for qp in node._qps:
        if qp._path and qp._attr.qp_state is QpState.RTS:
            own = priority(node, qp._path, maps)
            if own in classes.lossless and qp._lane != classes.lane(own):
                yield (
                    f"{qp!r} sends priority {own} from lane {qp._lane}, not {classes.lane(own)}; "
                    "set the classes before connecting it, or take it through SQD"
                )
                return
