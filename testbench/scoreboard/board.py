"""The scoreboard's front: it takes what crosses the HCA's ports, and hands each thing to its checker."""

from collections import deque
from functools import wraps

from verbena.models.spec.codes import Cause, QpState
from verbena.models.spec.registers import Command
from verbena.models.spec.trace import TRACE_EVENTS
from verbena.sim.engines import Observer
from verbena.sim.host.bus import HostBus
from verbena.testbench.scoreboard.doorbells import Doorbells
from verbena.testbench.scoreboard.host import Host
from verbena.testbench.scoreboard.inbound import Inbound
from verbena.testbench.scoreboard.mismatch import MismatchError, mismatch, require
from verbena.testbench.scoreboard.world import World

_EVENTS_SHOWN = 12
_STATE_EVENTS = ("drain", "failure", "drained")


def _observation(method):
    """Moves the clock, and gives any mismatch its place and time."""

    @wraps(method)
    def observe(self, cycle, *details):
        self._world.set_cycle(cycle)
        try:
            method(self, *details)
        except MismatchError as error:
            recent = [f"    {at:>8} {name} {_show(fields)}" for at, name, fields in self._recent]
            lines = [f"node {self._name}, cycle {cycle}: {error}", "  the last trace events:", *recent]
            raise MismatchError("\n".join(lines)) from None

    return observe


def _show(fields):
    return " ".join(f"{name}={value:#x}" for name, value in fields.items())


def _require_way(looped, for_the_port):
    require(looped or not for_the_port, "a packet for the port itself goes to the wire")
    require(for_the_port or not looped, "a packet for another port is looped back")


class Scoreboard(Observer):
    """Give one to `Testbed.add_node`. It raises `MismatchError` at the first thing that is wrong.

    `bus` tells it how slow host memory is, and so how long an HCA must be silent to count as at rest.
    """

    def __init__(self, name, bus=None):
        self._name, self._bus = name, bus or HostBus()
        self._recent = deque(maxlen=_EVENTS_SHOWN)
        self._issued = deque()
        """For each packet on its way to the wire: its QP, and the request due or None for a reply."""
        self._last_activity = 0

    def start(self, params, memory):
        self._world = World(params, memory, self._bus)
        self._doorbells, self._inbound = Doorbells(self._world), Inbound(self._world)
        self._host = Host(self._world, self._doorbells)
        self._handlers = {
            "doorbell": self._doorbells.qp,
            "srq": self._srq,
            "frame": self._inbound.frame,
            "lookup": self._inbound.lookup,
            "request": self._inbound.request,
            "response": self._inbound.response,
            "timer": lambda slot: self._watch(slot).sending.timer(),
            "rewind": lambda slot, psn: self._watch(slot).sending.issuing.rewind(psn),
            "drain": lambda slot, index: self._watch(slot).drain(index),
            "issue": self._issue,
            "retire": lambda slot, receive, flushed: self._watch(slot).retire(receive, flushed),
            "cq": self._cq,
            "failure": lambda slot, sends_only: self._watch(slot).failure(sends_only),
            "drained": lambda slot: self._watch(slot).drained(),
            "event": self._host.event,
        }

    @property
    def cycles_until_rest(self):
        """How much longer the HCA must stay silent before a register read finds it at rest."""
        return max(0, self._last_activity + self._world.longest_pause - self._world.cycle)

    @_observation
    def register_write(self, address, value):
        self._active()
        self._host.write(address, value)

    @_observation
    def register_read(self, address, value):
        at_rest = not self.cycles_until_rest and not self._host.busy
        if at_rest:
            self._check_debts()
        self._host.read(address, value, at_rest)

    @_observation
    def frame_in(self, data, bad):
        self._active()
        self._inbound.arrived(data, bad)

    @_observation
    def dma_write(self, address, data, ok):
        self._active()
        self._world.atomics.writing(address, len(data))
        try:
            self._world.shadow.written(address, data, ok)
        except MismatchError:
            if not self._reply_ring_access(address, ok):
                raise

    @_observation
    def dma_read(self, address, data, ok):
        self._active()
        self._world.shadow.served(self._world.cycle, address, data, ok)
        self._world.atomics.served(address, data, ok)
        if not ok:
            self._reply_ring_access(address, ok)

    @_observation
    def trace(self, word):
        self._active()
        for event in TRACE_EVENTS:
            if word & 1:
                fields = event.decode(word)
                del fields["valid"]
                self._recent.append((self._world.cycle, event.name, fields))
                self._handlers[event.name](**fields)
                if event.name in _STATE_EVENTS:
                    self._host.note_state()
            word >>= event.bits

    @_observation
    def frame_out(self, data, bad):
        self._active()
        require(self._issued, "a frame is sent that was not issued")
        require(not bad, "a frame is sent marked as bad")
        watch, request = self._issued.popleft()
        self._world.count("sent_pkts")
        if request is None:
            watch.responding.reply(data)
        elif lines := self._world.differences(request, data):
            raise mismatch(f"{watch}'s request with PSN {request.packet.bth.psn:#x} differs", lines)

    def _issue(self, slot, reply, discarded, psn, probe, looped, echoed, local):
        world = self._world
        if discarded:
            qp = world.qps.entries.get(slot)
            if not (reply or local) and qp and qp.attributes.reliable and qp.state >= QpState.RTS:
                self._watch(slot).sending.issuing.discard(psn)
        elif reply:
            self._issue_reply(self._watch(slot), psn, looped)
        else:
            watch = self._watch(slot)
            watch.sends()
            if local:
                watch.sending.issuing.local()
            else:
                self._issue_request(watch, watch.sending.issue(psn, probe), looped, echoed)

    def _issue_reply(self, watch, psn, looped):
        _require_way(looped, watch.qp.attributes.dest_mac == self._world.shared.port.mac)
        if looped:
            self._inbound.looped(watch.responding.looped_reply(psn))
        else:
            self._issued.append((watch, None))

    def _issue_request(self, watch, expected, looped, echoed):
        port = self._world.shared.port
        _require_way(looped, not port.reaches_wire(expected.packet))
        if not self._world.unsettled.is_running(Command.SET_ATTACHMENT):
            due = port.loops_back(expected.packet)
            require(
                due == bool(looped or echoed), "a packet for a group is not echoed as its attachments say"
            )
        if looped or echoed:
            self._inbound.looped(self._world.unseen(expected))
        if not looped:
            self._issued.append((watch, expected))

    def _srq(self, slot, asked, index):
        if asked:
            self._inbound.ask(slot)
        else:
            self._doorbells.srq(slot, index)

    def _cq(self, slot, doorbell):
        if doorbell:
            self._doorbells.cq(slot)
            return
        world = self._world
        watch = self._watch(world.qps.slot(world.cqs.take(slot).fields["qpn"]))
        watch.completed(world.shadow.claim(), doubtful=world.unsettled.destroys(Command.SET_CQ, cqn=slot))

    def _watch(self, slot):
        require(slot in self._world.watches, f"the QP in slot {slot} acts although it is in RESET")
        return self._world.watches[slot]

    def _reply_ring_access(self, address, ok):
        """What the RTL keeps in a reply ring is its own affair: the READ responses show if it is right."""
        watch = next((each for each in self._world.watches.values() if each.in_reply_ring(address)), None)
        if watch and not ok:
            watch.qp.doom(Cause.RING_ERROR)
        return watch is not None

    def _active(self):
        self._last_activity = self._world.cycle

    def _check_debts(self):
        world = self._world
        debts = [part.debt() for part in (self._doorbells, self._inbound, world.cqs, world.events)]
        debts.append(self._issued and "a packet that has been issued")
        debts += [
            f"a CQE of {each.owner}" for each in world.shadow.promises() if each.is_cqe and not each.failed
        ]
        debts += [f"{debt}, on {watch}" for watch in world.watches.values() if (debt := watch.debt())]
        for debt in debts:
            require(not debt, f"the HCA has come to rest without {debt}")
        world.atomics.rest()
