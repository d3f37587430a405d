"""A master's work: making the fabric as it should be, and answering the SA's requests."""

from collections.abc import Callable

from verbena.models.spec.port import PortState
from verbena.sim.subnet.mad import Mad, Peer
from verbena.sim.subnet.manager import administration
from verbena.sim.subnet.manager.discovery import Fabric
from verbena.sim.subnet.manager.forwarding import Forwarding
from verbena.sim.subnet.manager.lids import Lids
from verbena.sim.subnet.manager.ports import PortSetup
from verbena.sim.subnet.manager.settings import Settings
from verbena.sim.subnet.manager.smps import Smps
from verbena.sim.subnet.manager.tasks import gather


class Master:
    def __init__(
        self, smps: Smps, fabric: Fabric, settings: Settings, send: Callable[[Mad, Peer], None]
    ) -> None:
        self._smps, self._fabric, self._settings, self._send = smps, fabric, settings, send
        self._lids = Lids(settings.lmc)
        self._administrator = administration.Administrator(fabric, settings)
        self._forwarding: Forwarding | None = None
        self._rebalance = self._trees_due = False
        self._requests: dict[tuple[int, int], tuple[Mad, Peer]] = {}
        self._answers: list[tuple[Mad, Peer]] = []
        """Those to joins and leaves wait for the trees."""
        self._met: set[int] = set()
        self.awaits_rejoins = False
        """Meanwhile the last master's trees stay, and no new group can take an old one's MLID."""

    @property
    def has_work(self) -> bool:
        return not self._fabric.changed and bool(self._servable())

    def queue(self, request: Mad, sender: Peer) -> None:
        if administration.is_request(request):
            self._requests[sender.lid, request.tid] = (request, sender)

    async def configure(self) -> bool:
        """Acts on what has changed, and tells whether it has taken devices over from another master.

        Links between switches open before routes use them, and those of hosts once they have routes.
        """
        fabric = self._fabric
        if not fabric.changed:
            return False
        lids = self._lids.assign(fabric)
        setup = PortSetup(self._smps, self._settings, lids, fabric.root)
        trunks = [port for port in fabric.ports if port.is_trunk]
        self._rebalance |= any(port.state != PortState.ACTIVE for port in trunks)
        await gather(map(setup.address, fabric.switches if fabric.ports else fabric))
        await setup.activate(trunks)
        self._forwarding = Forwarding(self._smps, fabric, lids)
        await self._forwarding.write_routes(self._settings.routing, keep=not self._rebalance)
        self._rebalance, self._trees_due = False, True
        await setup.activate([port for port in fabric.ports if not port.is_trunk])
        inherits = any(device.inherited and device.guid not in self._met for device in fabric)
        for device in fabric:
            device.owned = True
            self._met.add(device.guid)
        fabric.changed = False
        return inherits

    async def serve(self) -> None:
        if self._fabric.changed or not self._forwarding:
            return
        for key in self._servable():
            request, sender = self._requests.pop(key)
            answer = self._administrator.answer(request, sender)
            if administration.is_membership(request):
                self._answers.append((answer, sender))
                self._trees_due = True
            else:
                self._send(answer, sender)
        if self._trees_due and not self.awaits_rejoins:
            await self._forwarding.write_trees(self._administrator.groups)
            self._trees_due = False
        while self._answers:
            self._send(*self._answers.pop(0))

    def _servable(self) -> list[tuple[int, int]]:
        return [
            key
            for key, (mad, _) in self._requests.items()
            if not (self.awaits_rejoins and administration.is_membership(mad))
            or administration.is_rejoin(mad)
        ]
