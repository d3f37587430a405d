"""The port's counters, as far as the wire settles them."""

from collections import Counter, deque

from verbena.models.golden.link.layer import counts_of
from verbena.testbench.scoreboard.link.timing import LAG_CYCLES, PIPELINE_FRAMES, SKEW_CYCLES


class Tally:
    def __init__(self, model):
        self._model = model
        self.young = deque()
        """Arrivals whose outcome a change of state may yet put in doubt."""
        self._doubtful = []
        self._link_packets = deque()
        """The cycle and the counter of each recent one."""
        self._may_lack = Counter()

    def arrived(self, arrival):
        while self.young and self.young[0].cycle < arrival.cycle - SKEW_CYCLES:
            old = self.young.popleft()
            if len(old.possible) == 1:
                self._model.counters.update(counts_of(old.frame, *old.possible))
            else:
                self._doubtful.append(old)
        self.young.append(arrival)

    def link_packet(self, cycle, counter, doubtful=False):
        """One that the model has counted."""
        while self._link_packets and self._link_packets[0][0] < cycle - LAG_CYCLES:
            self._link_packets.popleft()
        self._link_packets.append((cycle, counter))
        self._may_lack[counter] += doubtful

    def changed(self, cycle):
        self._may_lack.update(name for at, name in self._link_packets if at >= cycle - SKEW_CYCLES)

    def bounds(self, cycle, name):
        """Link packets never rest, so some may be on their way to or from their counter."""
        least = most = self._model.counters[name]
        for arrival in (*self._doubtful, *self.young):
            counts = [counts_of(arrival.frame, outcome).get(name, 0) for outcome in arrival.possible]
            least, most = least + min(counts), most + max(counts)
        recent = sum(at >= cycle - LAG_CYCLES and counter == name for at, counter in self._link_packets)
        ahead = min(self._model.vls, PIPELINE_FRAMES) if name == "flow_control_sent" else 0
        return least - self._may_lack[name] - recent, most + ahead * self._model.has_flow_control
