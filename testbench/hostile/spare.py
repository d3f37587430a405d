"""The region that valid traffic invalidates."""

from verbena.sim.host.memory import BUS_PAGE
from verbena.testbench.hostile.plots import Plot


class Spare:
    """The scoreboard cannot tell if an invalidation came before a renewal, or ran although it was flushed.

    So each key is given out once and, under the scoreboard, is renewed only when that use is over.
    """

    def __init__(self, arena):
        self._arena, self._rounds = arena, 0
        self.plot = Plot.new(arena.rig, arena.pd, 2 * BUS_PAGE, invalidatable=True)

    @property
    def ready(self):
        return self._rounds <= 0

    def spend(self, rounds):
        """The key, for an invalidation that will have happened within so many rounds if it ever does."""
        self._rounds = rounds
        return self.plot.key

    def tend(self):
        arena = self._arena
        over = self._rounds == 1 or not arena.engine.monitor.is_registered(self.plot.key)
        self._rounds -= 1
        if over or (not arena.board and arena.choose.random() < 0.2):
            self.renew()

    def renew(self):
        self.plot.renew(self._arena.choose)
        self._rounds = 0
