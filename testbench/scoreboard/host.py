"""Follows the driver: registers, commands and doorbells."""

from collections import deque

from verbena.models.golden.commands import Commands, Order
from verbena.models.golden.doorbells import Doorbell
from verbena.models.golden.registers import Registers, counter_name, decode
from verbena.models.spec import registers as r
from verbena.models.spec.codes import QpState
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.registers import Command, Outcome
from verbena.testbench.scoreboard.mismatch import mismatch, record_difference, require
from verbena.testbench.scoreboard.watch import Watch

_NAMES = list(COUNTERS)
TIMING_COUNTERS = {"dma_error", *_NAMES[_NAMES.index("tx_discarded") :]}
"""These depend on timing, or on how accesses are cut into bursts."""


class Host:
    def __init__(self, world):
        self._world = world
        self._registers, self._commands = Registers(world.qps), Commands(world.qps)
        self._doorbells = deque()
        self._clearing = True
        self._order = None
        """The command that runs until STATUS is seen not to be busy."""
        self._outcome, self._statuses = Outcome.OK, [0]

    @property
    def busy(self):
        return self._clearing or self._order is not None

    def write(self, address, value):
        register, _ = decode(address)
        if self.busy and register in (r.COMMAND, r.MAILBOX):
            return
        match self._registers.write(address, value):
            case Doorbell() as doorbell:
                self._doorbells.append(doorbell)
                self._drop_bad_doorbells()
            case Order() as order:
                self._start(order)

    def read(self, address, value, at_rest):
        register, word = decode(address)
        if register is r.STATUS:
            self._status(value)
            return
        name = counter_name(word) if register is r.COUNTER else register.name if register else hex(address)
        if register is r.COUNTER and (not at_rest or name in TIMING_COUNTERS | self._world.inexact):
            return
        if register is r.EVENT and not value and not at_rest:
            return
        if (expected := self._registers.read(address)) != value:
            fields = register.record.decode if register else lambda word: {"value": word}
            raise mismatch(f"{name} reads wrongly", record_difference(fields(expected), fields(value)))

    def doorbell(self, slot, receive, index):
        require(self._doorbells, "a doorbell is taken that was not rung, or that is a bad one")
        doorbell = self._doorbells.popleft()
        rung = (self._world.qps.slot(doorbell.qpn), doorbell.receive, doorbell.index)
        require(rung == (slot, receive, index), f"another doorbell is taken than the next, {doorbell}")
        watch = self._world.watches[slot]
        (watch.responding if receive else watch.sending).doorbell(index)
        self._drop_bad_doorbells()

    def debt(self):
        return f"the taking of {self._doorbells[0]}" if self._doorbells else None

    def _drop_bad_doorbells(self):
        while self._doorbells and not self._world.qps.rung(self._doorbells[0]):
            self._doorbells.popleft()
            self._world.count("bad_doorbell")

    def _start(self, order):
        """A command that enables takes effect now, and one that disables takes effect at its end."""
        world = self._world
        self._order, self._outcome = order, self._commands.judge(order)
        self._statuses = [self._commands.status(order, self._outcome)]
        if self._outcome is not Outcome.OK:
            return
        if not self._disables(order):
            self._commands.carry_out(order)
        if order.command == Command.MODIFY_QP and (qp := world.qps.find(order.qp.qpn)):
            slot = world.qps.slot(order.qp.qpn)
            if slot not in world.watches:
                world.watches[slot] = Watch(world, qp)
            world.watches[slot].moving_to = QpState(order.qp.state)
            self._statuses = []

    def _disables(self, order):
        if order.command == Command.MODIFY_QP:
            return order.qp.state in (QpState.RESET, QpState.ERR)
        return order.command == Command.SET_CQ and not order.cq["valid"]

    def _end(self, order):
        world = self._world
        slot = world.qps.slot(order.qp.qpn)
        if order.command == Command.MODIFY_QP and (watch := world.watches.get(slot)):
            if watch.moving_to is QpState.ERR:
                watch.failure()
            elif watch.moving_to is QpState.RESET:
                world.watches.pop(slot).reset()
            watch.moving_to = None
        if self._disables(order):
            self._commands.carry_out(order)
        if order.command == Command.SET_REGION and (keys := world.regions.command_ended(world.cycle)):
            for watch in world.watches.values():
                watch.sending.region_gone(keys)
                watch.responding.region_gone(keys)

    def _status(self, value):
        actual = r.STATUS.record.decode(value)
        if actual["busy"]:
            require(self.busy, "STATUS is busy although no command is running")
            return
        order, self._order, self._clearing = self._order, None, False
        if order is None:
            return
        if self._outcome is Outcome.OK:
            self._end(order)
        # A QP that fails while it is being queried may be reported in either state.
        allowed = [*self._statuses, self._commands.status(order, self._outcome)]
        about_a_qp = self._outcome is Outcome.OK and order.command in (Command.MODIFY_QP, Command.QUERY_QP)
        if value not in allowed and (about_a_qp or actual["outcome"] != self._outcome):
            lines = record_difference(r.STATUS.record.decode(allowed[-1]), actual)
            raise mismatch(f"STATUS is wrong after command {order.command}", lines)
