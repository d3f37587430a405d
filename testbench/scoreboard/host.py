"""Follows the driver's registers and commands."""

from verbena.models.golden.commands import Commands, Order
from verbena.models.golden.doorbells import Doorbell
from verbena.models.golden.registers import Registers, counter_name
from verbena.models.spec import congestion, ethernet, port
from verbena.models.spec import registers as r
from verbena.models.spec.codes import EventKind, QpState
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.registers import Command, Outcome
from verbena.testbench.scoreboard.mismatch import mismatch, record_difference, require
from verbena.testbench.scoreboard.watch import Watch

_NAMES = list(COUNTERS)
TIMING_COUNTERS = {"dma_error", *_NAMES[_NAMES.index("tx_discarded") :]}
"""These depend on timing, or on how accesses are cut into bursts."""


def _with_causes(register, value, causes):
    return [register.record.encode(**register.record.decode(value) | {"cause": cause}) for cause in causes]


class Host:
    def __init__(self, world, doorbells):
        self._world, self._doorbells = world, doorbells
        self._registers, self._commands = Registers(world.shared), Commands(world.qps)
        self._clearing = True
        self._order = None
        """The command that runs until STATUS is seen not to be busy."""
        self._outcome, self._statuses = Outcome.OK, [0]

    @property
    def busy(self):
        return self._clearing or self._order is not None

    def write(self, address, value):
        register, word = self._registers.decode(address)
        if self._world.port and self._world.port.write(register, word, value):
            return
        if self._world.pauses:
            self._world.pauses.write(self._world.cycle, register, word, value)
            self._world.congestion.write(register)
        if self.busy and register in (r.COMMAND, r.MAILBOX):
            return
        match self._registers.write(address, value):
            case Doorbell() as doorbell:
                self._doorbells.rung(doorbell)
            case Order() as order:
                self._start(order)

    def read(self, address, value, at_rest):
        register, word = self._registers.decode(address)
        if register is r.STATUS:
            self._status(value)
            return
        if self._world.port and register in port.REGISTERS:
            self._world.port.checker.read(self._world.cycle, register, word, value, at_rest)
            return
        if register in ethernet.REGISTERS:
            self._world.pauses.read(self._world.cycle, register, word, value, at_rest)
            return
        if register is congestion.QP_RATE:
            self._world.congestion.read_rate(value)
            return
        name = counter_name(word) if register is r.COUNTER else register.name if register else hex(address)
        if register is r.COUNTER and (not at_rest or name in TIMING_COUNTERS | self._world.inexact):
            return
        if register is r.EVENT and not value and not at_rest:
            return
        expected = self._registers.read(address)
        if register is r.EVENT and (event := r.EVENT.record.decode(expected))["valid"]:
            failed = event["kind"] == EventKind.QP_FAILED
            causes = self._world.events.causes(event["number"]) if failed else ()
            expected = value if value in _with_causes(r.EVENT, expected, causes) else expected
        if abs(expected - value) > self._world.doubts[name]:
            fields = register.record.decode if register else lambda word: {"value": word}
            raise mismatch(f"{name} reads wrongly", record_difference(fields(expected), fields(value)))

    def event(self, kind, number):
        """An SRQ that raises an event which is not owed may just have been armed."""
        world, order = self._world, self._world.unsettled.order
        arming = order and order.command == Command.ARM_SRQ and order.fields["srqn"] == number
        if arming and kind == EventKind.SRQ_LIMIT and not world.events.find(kind, number):
            srq = world.shared.srqs.get(number)
            if srq and srq.posted - srq.taken < order.fields["limit"]:
                srq.limit, world.unsettled.order = 0, None
                world.events.post(kind, number)
        world.events.joined(kind, number)

    def note_state(self):
        """A QP that changes by itself while a command runs may be reported as it was at any point."""
        if self._order:
            self._statuses.append(self._commands.status(self._order, self._outcome))

    def _start(self, order):
        world = self._world
        self._order, self._outcome, self._statuses = order, self._commands.judge(order), []
        if self._outcome is not Outcome.OK or order.command == Command.QUERY_QP:
            self.note_state()
        elif order.qp:
            slot = world.qps.slot(order.qp.qpn)
            if order.qp.state == QpState.INIT and slot not in world.watches:
                self._commands.carry_out(order)
                world.watches[slot] = Watch(world, world.qps.entries[slot])
            if watch := world.watches.get(slot):
                watch.begin_move(order.qp)
                if watch.qp.state == order.qp.state:
                    self.note_state()
        else:
            world.unsettled.begin(order, self._commands.carry_out)
        if order.qp and world.congestion:
            world.congestion.command(world.watches.get(world.qps.slot(order.qp.qpn)))

    def _end(self, order):
        world = self._world
        if order.command == Command.MODIFY_QP and (watch := world.watches.get(world.qps.slot(order.qp.qpn))):
            watch.end_move()
            if order.qp.state == QpState.RESET:
                del world.watches[world.qps.slot(order.qp.qpn)]
                if world.congestion:
                    world.congestion.forget(watch)
                self._commands.carry_out(order)
        elif order.command == Command.SET_REGION:
            for former in world.regions.going(order.fields["key"]):
                world.region_gone(former)
        for watch in world.watches.values() if order.command == Command.SET_CQ else ():
            watch.lose_completions()
        world.unsettled.end(self._commands.carry_out)
        self._doorbells.drop_bad()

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
        allowed = [*self._statuses, self._commands.status(order, self._outcome)]
        about_a_qp = self._outcome is Outcome.OK and order.command in (Command.MODIFY_QP, Command.QUERY_QP)
        if about_a_qp and (watch := self._world.watches.get(self._world.qps.slot(order.qp.qpn))):
            failed = [each for each in allowed if r.STATUS.record.decode(each)["cause"]]
            allowed[:0] = [other for each in failed for other in _with_causes(r.STATUS, each, watch.causes)]
        if value not in allowed and (about_a_qp or actual["outcome"] != self._outcome):
            lines = record_difference(r.STATUS.record.decode(allowed[-1]), actual)
            raise mismatch(f"STATUS is wrong after command {order.command}", lines)
