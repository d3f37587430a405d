"""What the RTL's MAC table may hold, since it takes time to learn and may miss a source."""

from collections import defaultdict
from dataclasses import dataclass

from verbena.models.spec.switch import NO_ROUTE

LEARNING_CYCLES = 32


@dataclass
class _Write:
    cycle: int
    mac: int
    port: int
    sure: bool = True


class Stations:
    """`place` gives an address's place in the table. Calls come in the order of their cycles."""

    def __init__(self, place):
        self._place, self._heard = place, {}
        self._writes = defaultdict(lambda: [_Write(-2 * LEARNING_CYCLES, 0, NO_ROUTE)])

    def write(self, cycle, mac, port):
        self._current(cycle, mac).append(write := _Write(cycle, mac, port))
        return write

    def learn(self, cycle, mac, port):
        """A source may take the turn of the one before it."""
        before = self._heard.get(port)
        if before and before.mac != mac and cycle < before.cycle + LEARNING_CYCLES:
            before.sure = False
        self._heard[port] = self.write(cycle, mac, port)

    def ports_of(self, cycle, mac):
        """All that a lookup may find. `NO_ROUTE` stands for no entry."""
        return {each.port if each.mac == mac else NO_ROUTE for each in self._current(cycle, mac)}

    def _current(self, cycle, mac):
        """The writes to an address's place, less those that another has surely replaced."""
        writes = self._writes[self._place(mac)]
        done = [each for each in writes if each.sure and each.cycle + LEARNING_CYCLES <= cycle]
        if done:
            writes[:] = [each for each in writes if each.cycle + LEARNING_CYCLES > done[-1].cycle]
        return writes
