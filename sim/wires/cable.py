"""A wire's rate, its length and its link: all that it has apart from faults."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

from verbena.models.spec.presets import MIN_FRAME_BYTES
from verbena.models.spec.rates import LinkRate
from verbena.models.wire import Link
from verbena.sim.engines import Frame, Phy, wire_ns
from verbena.sim.engines.model import ModelPhy
from verbena.sim.errors import InputError
from verbena.sim.port import BasePort, End, Port
from verbena.sim.wires.frames import is_link_packet

if TYPE_CHECKING:
    from verbena.sim.testbed import Testbed

TRAINING_NS = 500.0
"""A link that has gone down stays down so long, which lets both ports see it."""
_LEAST_GBPS = 0.01
"""QUANTUM cannot tell of a much lower rate."""


def check_delay(ns: float) -> float:
    if not isinstance(ns, Real):
        raise InputError(f"the delay is {ns!r}; it must be a number of nanoseconds")
    if not 0 <= ns < 1e15:
        raise InputError(f"a delay of {ns} ns is impossible")
    return ns


def _check_rate(rate: LinkRate | str, testbed: Testbed) -> LinkRate:
    if not testbed.params.infiniband:
        raise InputError(f"{rate} is an InfiniBand rate; give an Ethernet wire gbps")
    try:
        rate = LinkRate.named(str(rate))
    except ValueError as error:
        raise InputError(str(error)) from None
    _check_datapath(f"{rate} is {rate.gbps:.4g} Gb/s", rate.gbps, testbed)
    return rate


def _check_gbps(gbps: float, testbed: Testbed) -> float:
    if testbed.params.infiniband:
        raise InputError("gbps is for Ethernet; give an InfiniBand wire a rate, such as '4xQDR'")
    if not isinstance(gbps, Real) or not gbps >= _LEAST_GBPS:
        raise InputError(f"gbps is {gbps!r}; it must be a number, and at least {_LEAST_GBPS}")
    _check_datapath(f"gbps is {gbps}", gbps, testbed)
    return float(gbps)


def _check_datapath(wanted: str, gbps: float, testbed: Testbed) -> None:
    params = testbed.params
    if gbps * 1000 > params.width * params.clock_mhz:
        raise InputError(
            f"{wanted}, and a datapath of {params.width} bits at "
            f"{params.clock_mhz:g} MHz carries only {params.width * params.clock_mhz / 1000:g}"
        )


class Cable:
    """Carries frames between its `ends` while it is `up`. None stands for an open end."""

    def __init__(
        self,
        testbed: Testbed,
        a: BasePort,
        b: BasePort | None,
        delay_ns: float,
        rate: LinkRate | str | None,
        gbps: float | None,
    ) -> None:
        self.ends = (a, b) if b else (a,)
        self.rate = None if rate is None else _check_rate(rate, testbed)
        """The InfiniBand rate that it was given, if any."""
        self.gbps = self.rate.gbps if self.rate else testbed.params.link_gbps
        if gbps is not None:
            self.gbps = _check_gbps(gbps, testbed)
        self.up = False
        self._testbed, self._timeline = testbed, testbed._timeline
        self._link = Link.INFINIBAND if testbed.params.infiniband else Link.ETHERNET
        self._delay_ns = self._longest_ns = check_delay(delay_ns)
        self._infiniband_ends = [port for port in self.ends if isinstance(port, Port)]
        self._peers: dict[BasePort | None, BasePort | None] = {a: b, b: a}
        self._phys: dict[BasePort | None, Phy] = {port: port._phy for port in self.ends}
        self._listeners: list[Callable[[End | None, Frame], None]] = []
        self._obstacles: set[BasePort | None] = {port for port in self.ends if not port._phy.link_enabled}
        """The ports that are disabled, and None while it is cut."""
        self._changed_ns = 0.0
        self._changes = 0

    @property
    def delay_ns(self) -> float:
        """One way."""
        return self._delay_ns

    def cut(self) -> None:
        """Takes the link down. The frames on their way are lost."""
        self._testbed._sync()
        self._clear(None, False)

    def mend(self) -> None:
        """Undoes `cut`. Time passes until the link has trained, which leaves InfiniBand ports in Init."""
        self._testbed._sync()
        self._clear(None, True)
        self._await_link()

    def _plug_in(self) -> None:
        for port, phy in self._phys.items():
            phy.on_frame = partial(self._sent, port)
            phy.on_enable = partial(self._enabled, port)
            phy.set_rate(self.gbps)
        self._train()

    def _wire_ns(self, frame_bytes: int) -> float:
        return wire_ns(frame_bytes, self._testbed.params, self.gbps)

    # The link

    def _enabled(self, port: BasePort | None, enabled: bool) -> None:
        self._timeline.soon(lambda: self._clear(port, enabled))

    def _clear(self, obstacle: BasePort | None, cleared: bool) -> None:
        (self._obstacles.discard if cleared else self._obstacles.add)(obstacle)
        self._train()

    def _train(self) -> None:
        now = self._timeline.engine.now_ns
        if self.up != bool(self._obstacles):
            return
        if not self.up and self._changes and now < self._changed_ns + TRAINING_NS:
            self._timeline.at(self._changed_ns + TRAINING_NS, self._train)
            return
        self.up, self._changed_ns = not self.up, now
        self._changes += 1
        for phy in self._phys.values():
            if self._link is Link.INFINIBAND:
                phy.set_link(self.up)
            elif not self.up:
                phy.cut()
        self._refresh_credits()
        self._reroute()

    def _await_link(self) -> None:
        while not (self.up or self._obstacles):
            self._timeline.advance(self._changed_ns + TRAINING_NS)
        for port in self._infiniband_ends if self.up else ():
            port._await_training()

    # Frames

    @property
    def _faultless(self) -> bool:
        return True

    def _listen(self, listener: Callable[[End | None, Frame], None]) -> None:
        self._listeners.append(listener)
        self._reroute()

    def _reroute(self) -> None:
        """Offers a faultless wire to the engine, which can then cut through without calling Python."""
        for port, phy in self._phys.items():
            direct = self._phys.get(self._peers[port]) if self.up and self._faultless else None
            phy.bypass(direct, self._delay_ns, report=bool(self._listeners))

    def _sent(self, sender: BasePort | None, frame: Frame, carried: bool) -> None:
        if sender and self._link is Link.ETHERNET and len(frame.data) < MIN_FRAME_BYTES:
            frame = replace(frame, data=frame.data.ljust(MIN_FRAME_BYTES, b"\0"))
        for listener in self._listeners:
            listener(sender and sender._end, frame)
        if carried:
            return
        if self._link is Link.INFINIBAND and not is_link_packet(frame, self._link):
            self._refresh_credits()
        if self.up and (frame.time_ns >= self._changed_ns or self._changes == 1):
            self._carry(sender, frame)

    def _refresh_credits(self) -> None:
        """Something may have been lost, so models must stay awake until their flow control has repeated."""
        for phy in self._phys.values() if self._link is Link.INFINIBAND else ():
            if isinstance(phy, ModelPhy):
                phy.model.await_repeat()

    def _carry(self, sender: BasePort | None, frame: Frame) -> None:
        self._deliver(self._peers[sender], frame, 0)

    def _deliver(self, port: BasePort | None, frame: Frame, late_ns: float) -> None:
        # RTL takes a frame in from its first bit. The others take it whole.
        streams = port is not None and not isinstance(port._phy, ModelPhy)
        start = max(frame.time_ns, self._timeline.engine.now_ns) if streams and late_ns else frame.time_ns
        length = 0 if streams else self._wire_ns(len(frame.data))
        changes = self._changes

        def arrive() -> None:
            if changes == self._changes:
                self._arrive(port, frame)

        self._timeline.at(start + length + self._delay_ns + late_ns, arrive)

    def _arrive(self, port: BasePort | None, frame: Frame) -> None:
        self._phys[port].receive(frame.data, frame.bad)
