"""The testbed that commands share, and the host that each has in it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from errno import EHOSTUNREACH
from typing import TYPE_CHECKING

from verbena.models.spec import presets
from verbena.sim import verbs
from verbena.sim.errors import InputError
from verbena.sim.exec.pace import ModelPace, Pace, RtlPace
from verbena.sim.exec.rendezvous import Message, Wishes
from verbena.sim.switch import switch_beside
from verbena.sim.testbed import Testbed
from verbena.sim.verbs.addresses import gid_number, group_mac

if TYPE_CHECKING:
    from verbena.sim.exec.program import Program
    from verbena.sim.node import Node
    from verbena.sim.wires import Tap

_SHARED = ("preset", "set", "engine", "hosts", "seed", "waves")
_SETTLE_NS = 100_000


@dataclass(frozen=True)
class Reading:
    """The fabric's totals at one moment."""

    ns: float
    bytes: int
    hurried_ns: float


class Fabric:
    """Two hosts back to back, or more on a switch. All are there from the start, with their ports up."""

    def __init__(self, name: str, wishes: Wishes) -> None:
        self.name = name
        preset, engine = wishes.preset or presets.DEFAULT_PRESET, wishes.engine or "rtl"
        hosts, seed = wishes.hosts or 2, wishes.seed or 0
        self.settings = replace(wishes, preset=preset, engine=engine, hosts=hosts, seed=seed)
        overrides = dict(each.split("=") for each in wishes.set.split(",")) if wishes.set else {}
        params = presets.preset(preset, **overrides)
        self.testbed = Testbed(engine, params, seed=seed, waves=wishes.waves)
        self._nodes = [self._add_node(number) for number in range(1, hosts + 1)]
        if len(self._nodes) == 2:
            self.testbed.connect(*self._nodes)
        else:
            self._add_switch()
        self.pace: Pace = (RtlPace if engine == "rtl" else ModelPace)(self.testbed)
        self._hosts: list[Host] = []
        self._writes, self.last_write = 0, self.reading()

    def admit(self, wishes: Wishes) -> Host:
        """Gives a command the lowest host that is free."""
        remedy = "or give another --fabric"
        if wishes.installation != self.settings.installation:
            raise InputError(
                f"the fabric {self.name} is run by {self.settings.installation}; use that, {remedy}"
            )
        for option in _SHARED:
            if (wanted := getattr(wishes, option)) not in (None, running := getattr(self.settings, option)):
                has = f"no --{option}" if running is None else f"--{option} {running}"
                raise InputError(f"the fabric {self.name} has {has}, not {wanted}; leave that out, {remedy}")
        taken = [host.node for host in self._hosts]
        if len(taken) == len(self._nodes):
            raise InputError(
                f"all {len(taken)} hosts of the fabric {self.name} are in use; "
                f"start it with more --hosts, {remedy}"
            )
        node = next(node for node in self._nodes if node not in taken)
        self._hosts.append(host := Host(self, node, wishes.pcap, self._tap(node, wishes.pcap)))
        return host

    def dismiss(self, host: Host) -> None:
        self._hosts.remove(host)
        if host.tap and all(other.tap is not host.tap for other in self._hosts):
            host.tap.close()

    def step(self) -> float | None:
        """As `Pace.step`."""
        sleep_s = self.pace.step()
        if self._writes != (writes := sum(node.memory.writes for node in self._nodes)):
            self._writes, self.last_write = writes, self.reading()
        return sleep_s

    def settle(self) -> None:
        """Comes before a QP stops. On a real system that takes long enough for its last ACK to leave."""
        end_ns = self.testbed.now_ns + _SETTLE_NS
        while self.pace.is_moving() and self.testbed.now_ns < end_ns:
            self.step()

    def note_send(self) -> None:
        """A program is about to post one."""
        self.pace.stir()
        for host in self._hosts:
            host.first_send = host.first_send or self.reading()

    def reading(self) -> Reading:
        moved = sum(node.memory.foreign_bytes for node in self._nodes)
        return Reading(self.testbed.now_ns, moved, self.pace.hurried_ns)

    def neighbour(self, address: str) -> str | None:
        """The MAC address of a host. They know each other from the start, so none needs a netdev for ARP."""
        if group_mac(gid := gid_number(address)):
            return None
        for node in self._nodes:
            if node._known_mac(gid):
                return node.mac
        raise verbs.VerbsError(f"no host of the fabric {self.name} has the GID {address}", EHOSTUNREACH)

    def _add_node(self, number: int) -> Node:
        node, params = self.testbed.add_node(f"host {number}"), self.testbed.params
        for version, built in () if params.infiniband else ((2, params.ipv6), (1, params.roce_v1)):
            if built and None in node._gids:
                node.add_gid(f"fe80::ff:fe00:{number:x}", version=version)  # As its MAC address gives.
        return node

    def _add_switch(self) -> None:
        """Routes are set directly, since there is no subnet manager."""
        params, hosts = self.testbed.params, len(self._nodes)
        switch = self.testbed.add_switch(ports=max(hosts, switch_beside(params, {}).ports))
        for node, port in zip(self._nodes, switch.ports, strict=False):
            self.testbed.connect(node, port, activate=True)
            if params.infiniband:
                switch.route(node.lid, port.number)

    def _tap(self, node: Node, path: str | None) -> Tap | None:
        """Two hosts that are back to back may name the same file, which then gets their wire once."""
        if path is None or not node.wire:
            return None
        for other in self._hosts:
            if other.pcap == path:
                if other.node.wire is not node.wire:
                    raise InputError(f"{path} is already the capture of {other.node}")
                return other.tap
        return node.wire.tap(path)


class Host:
    """A node, for as long as one command has it."""

    def __init__(self, fabric: Fabric, node: Node, pcap: str | None, tap: Tap | None) -> None:
        self.fabric, self.node, self.pcap, self.tap = fabric, node, pcap, tap
        self.programs: list[Program] = []
        self.first_send: Reading | None = None
        """When anybody first posted one."""
        self.refusal: str | None = None
        """Why a verb last failed, which an errno cannot tell."""
        self._start_ns = fabric.testbed.now_ns

    def publish(self) -> bool:
        """Tells its programs of their events and completions. False if there were none that are new."""
        news = False
        # Reading one sort of event moves any of the other into the driver, where `irq` does not show them.
        while self.node.irq or self.node._events.completions or self.node._events.asynchronous:
            if cq := self.node.get_cq_event():
                news |= any(program.notify(cq) for program in self.programs)
            if event := self.node.get_async_event():
                news |= any(program.alert(event) for program in self.programs)
        return sum(program.show_completions() for program in self.programs) > 0 or news

    def report(self) -> Message:
        fabric, settings, last = self.fabric, self.fabric.settings, self.fabric.last_write
        first = self.first_send if self.first_send and self.first_send.ns < last.ns else last
        moved, traffic_ns = last.bytes - first.bytes, last.ns - first.ns
        return {
            **{name: getattr(settings, name) for name in ("engine", "preset", "hosts")},
            "host": fabric.testbed.nodes.index(self.node) + 1,
            "simulated_ns": fabric.testbed.now_ns - self._start_ns,
            "traffic_ns": traffic_ns,
            "hurried_ns": last.hurried_ns - first.hurried_ns,
            "bytes": moved,
            "goodput_gbps": 8 * moved / traffic_ns if traffic_ns else 0.0,
            "refusal": self.refusal,
        }
