"""A manager's rounds of sweeps or polls, from a discovery until it must start afresh."""

import math
from collections.abc import Callable

from verbena.models.spec.mad_subnet import SM_INFO, SmControl, SmState
from verbena.models.spec.port import PortState
from verbena.sim.subnet.firmware import Firmware
from verbena.sim.subnet.mad import Mad, Peer
from verbena.sim.subnet.manager import election
from verbena.sim.subnet.manager.devices import Device
from verbena.sim.subnet.manager.discovery import Fabric
from verbena.sim.subnet.manager.master import Master
from verbena.sim.subnet.manager.settings import Settings
from verbena.sim.subnet.manager.smps import TRIES, SmpError, Smps
from verbena.sim.subnet.manager.tasks import Future, gather
from verbena.sim.testbed import Testbed

_HASTY_ROUNDS = 4
"""After so many that settle nothing, the next waits its period."""
_MOST_ROUNDS = 32
"""And after so many, a wait gives up."""
_PATIENT_PERIODS = 8
"""How often a link over which nothing answers is tried again."""
_UNLINKED = "its link is down"
_UNANSWERED = (
    "its link is up, but no agent answers beyond it: either that was connected without activate=False, "
    "or it loses packets, or a round trip takes longer than timeout_ns allows"
)


class Term:
    """What it knows of the fabric holds only while no other manager writes to it, and so ends with it."""

    def __init__(
        self,
        testbed: Testbed,
        firmware: Firmware,
        guid: int,
        settings: Settings,
        swept: Callable[[], None],
        predecessor: int | None = None,
    ) -> None:
        """`predecessor` is the GUID of a master that has just handed over."""
        self._testbed, self._firmware, self._guid, self._settings = testbed, firmware, guid, settings
        self._swept, self._predecessor = swept, predecessor
        self.state = SmState.DISCOVERING if predecessor is None else SmState.MASTER
        self.settled = False
        """The subnet is up, by a round that began after the last news."""
        self.obstacle = ""
        """Why it is not."""
        self._rank = election.rank(settings.priority, guid)
        self._smps = Smps(firmware, settings.timeout_ns)
        self._fabric = Fabric(self._smps)
        self._master: Master | None = None
        self._leader: Device | None = None
        self._askers: set[tuple[int, int]] = set()
        self._due, self._unsettled = True, 0
        self._round_ns, self._patient_ns, self._rejoined_ns = 0.0, 0.0, math.inf
        """When the next round is due, and the next patient one, and when the wait for rejoins ends."""
        self._alarm: Future[None] = Future()

    @property
    def info(self) -> bytes:
        activity = self._smps.sent % (1 << 32)
        return SM_INFO.pack(
            guid=self._guid, activity=activity, priority=self._settings.priority, state=self.state
        )

    @property
    def hopeless(self) -> bool:
        """A standby may have to wait for the whole fabric to be set up, so a large one gets longer."""
        return self.obstacle in (_UNLINKED, _UNANSWERED) or self._unsettled > _MOST_ROUNDS + len(self._fabric)

    def end(self) -> None:
        self.state, self._alarm.then = SmState.INACTIVE, lambda: None
        self._smps.close()

    def hurry(self) -> None:
        """Starts a round that tries everything."""
        self._patient_ns, self._unsettled, self.obstacle = 0, 0, ""
        self._wake()

    def trapped(self, stale_lid: int | None) -> None:
        if stale_lid is not None and (device := self._fabric.at(stale_lid)):
            device.stale = True
        self._wake()

    def asked(self, asker: tuple[int, int]) -> None:
        """A new manager has swept the fabric, and may have cleared flags that were meant for this one."""
        if asker not in self._askers and self.state is not SmState.STANDBY:
            self._askers.add(asker)
            for device in self._fabric:
                device.stale = True
            self._wake()

    def administer(self, request: Mad, sender: Peer) -> None:
        if self._master:
            self._master.queue(request, sender)
            self._alarm.finish()

    async def run(self) -> None:
        """It returns when the manager that it follows is lost."""
        while True:
            try:
                if self._due or self._now >= min(self._round_ns, self._rejoined_ns):
                    if not await self._round():
                        return
                elif self._master and self._master.has_work:
                    await self._master.serve()
                else:
                    await self._rest()
            except SmpError as error:
                if self.state is SmState.STANDBY:
                    return
                self._smps.failure = None
                self._fabric.forget(error.device)
                self._due = self._unsettled < _HASTY_ROUNDS
                self._conclude(str(error))

    @property
    def _now(self) -> float:
        return self._testbed.now_ns

    def _wake(self) -> None:
        self._due, self.settled = True, False
        self._alarm.finish()

    async def _rest(self) -> None:
        self._alarm = Future()
        self._testbed._at(min(self._round_ns, self._rejoined_ns), self._alarm.finish)
        await self._alarm

    def _conclude(self, obstacle: str) -> None:
        self.obstacle, self.settled = obstacle, not (obstacle or self._due)
        self._unsettled = 0 if self.settled else self._unsettled + 1
        standby = self.state is SmState.STANDBY
        self._round_ns = self._now + (self._settings.poll_ns if standby else self._settings.sweep_ns)

    async def _round(self) -> bool:
        self._due = False
        if self._now >= self._rejoined_ns and self._master:
            self._master.awaits_rejoins, self._rejoined_ns = False, math.inf
        obstacle = await (self._watch(self._leader) if self._leader else self._sweep())
        if obstacle is not None:
            self._conclude(obstacle)
        return obstacle is not None

    async def _watch(self, device: Device) -> str | None:
        """A standby's round. It gives what keeps the subnet from being up, or None if the leader is lost."""
        leader = await election.poll(self._smps, device, self.info)
        if not leader or leader.state == SmState.STANDBY:
            return None
        if leader.state != SmState.MASTER:
            return f"the manager on {device} is not yet master"
        if leader.rank < self._rank:
            return f"the master on {device} has not handed over"
        for port in self._fabric.ports:
            if port.state != PortState.ACTIVE or port.device is self._fabric.root:
                await self._fabric.read_port(port)
                if PortState.DOWN < port.state < PortState.ACTIVE:
                    return f"the master has left {port} in {PortState(port.state).name}"
        return ""

    async def _sweep(self) -> str:
        """Gives what keeps the subnet from being up."""
        askers = len(self._askers)
        if patient := self._now >= self._patient_ns:
            self._patient_ns = self._now + _PATIENT_PERIODS * self._settings.sweep_ns
        await self._fabric.explore(patient)
        rivals = await self._rivals()
        if obstacle := await self._elect(rivals, newcomers=len(self._askers) > askers):
            return obstacle
        if not self._master:
            self._master = Master(self._smps, self._fabric, self._settings, self._firmware.send)
        master = self._master
        if await master.configure():
            master.awaits_rejoins, self._rejoined_ns = True, self._now + TRIES * self._settings.timeout_ns
        await master.serve()
        self._swept()
        if not self._fabric.ports and not self._due:
            return _UNLINKED if self._fabric.root.home.state == PortState.DOWN else _UNANSWERED
        return "multicast members are joining again" if master.awaits_rejoins else ""

    async def _rivals(self) -> list[election.Rival]:
        _, *others = self._fabric
        hosts = [device for device in others if device.has_manager]
        rivals = await gather(map(self._greet, hosts))
        self._predecessor = None
        return [rival for rival in rivals if rival]

    async def _elect(self, rivals: list[election.Rival], newcomers: bool) -> str:
        """Gives the reason why this manager may not write to the fabric, if there is one."""
        if self.state is SmState.DISCOVERING:
            if leader := election.leader(rivals, self._rank):
                return self._follow(leader.device)
            if newcomers:
                return "another manager has started"
            self.state = SmState.MASTER
        elif successor := election.successor(rivals, self._rank):
            if await election.poll(self._smps, successor.device, self.info, SmControl.HANDOVER):
                return self._follow(successor.device)
            return f"the manager on {successor.device} has not taken over"
        masters = (rival.device for rival in rivals if rival.state == SmState.MASTER)
        return next((f"the master on {device} has not handed over" for device in masters), "")

    async def _greet(self, host: Device) -> election.Rival | None:
        control = SmControl.ACKNOWLEDGE if host.guid == self._predecessor else 0
        rival = await election.poll(self._smps, host, self.info, control)
        host.stale |= not rival
        return rival

    def _follow(self, leader: Device) -> str:
        self.state, self._leader, self._master = SmState.STANDBY, leader, None
        self._rejoined_ns = math.inf
        return f"the manager on {leader} has not yet been polled"
