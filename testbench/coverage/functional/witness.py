"""Stands between an RTL node and its scoreboard, and takes samples of what the scoreboard has accepted."""

from verbena.models.spec.trace import TRACE_EVENTS
from verbena.sim.engines import Observer
from verbena.testbench.coverage.functional.host import Host
from verbena.testbench.coverage.functional.packets import Packets


class Witness(Observer):
    """Passes everything on to the observer `behind`, and adds to the set `samples`."""

    def __init__(self, samples, behind):
        self._samples, self._behind = samples, behind
        self.link, self.dma_read, self.finish = behind.link, behind.dma_read, behind.finish

    def start(self, params, memory):
        self._behind.start(params, memory)
        self._host = host = Host(params, self._note)
        self._packets = packets = Packets(params, host, self._note)
        handlers = {
            "port": host.port,
            "frame": packets.frame,
            "lookup": packets.lookup,
            "issue": packets.issue,
            "rate": packets.rate,
            "failure": host.failure,
            "event": host.event,
        }
        self._events = [(event, handlers.get(event.name)) for event in TRACE_EVENTS]

    def dma_write(self, cycle, address, data, ok):
        self._behind.dma_write(cycle, address, data, ok)
        if ok:
            self._host.dma_write(address, data)

    def register_write(self, cycle, address, value):
        self._behind.register_write(cycle, address, value)
        self._host.register_write(address, value)

    def register_read(self, cycle, address, value):
        self._behind.register_read(cycle, address, value)
        self._host.register_read(address, value)

    def frame_in(self, cycle, data, bad):
        self._behind.frame_in(cycle, data, bad)
        self._packets.frame_in(data, bad)

    def frame_out(self, cycle, data, bad):
        self._behind.frame_out(cycle, data, bad)
        self._packets.frame_out(data, bad)

    def trace(self, cycle, word):
        self._behind.trace(cycle, word)
        for event, handler in self._events:
            if handler and word & 1:
                fields = event.decode(word)
                del fields["valid"]
                handler(**fields)
            word >>= event.bits

    def _note(self, *sample):
        self._samples.add(tuple(map(str, sample)))
