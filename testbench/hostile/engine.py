"""The native engine with one HCA, which is under the monitors and outlives its testbeds."""

from contextlib import contextmanager
from functools import partial

from verbena.models.spec.registers import STATUS
from verbena.sim.engines import Observer
from verbena.sim.engines.native import NativeEngine
from verbena.sim.host.bus import HostBus
from verbena.testbench.hca.rig import rigged
from verbena.testbench.hostile.depth import Depth
from verbena.testbench.hostile.leaks import LeakMonitor
from verbena.testbench.hostile.monitor import DmaMonitor
from verbena.testbench.hostile.recorder import Recorder

_POLL_CYCLES = 32
_SIGHTS = (
    "link",
    "dma_write",
    "register_write",
    "register_read",
    "frame_in",
    "dma_read",
    "trace",
    "frame_out",
)


def _together(*observers):
    """One observer that tells these in turn, each only of what it cares for."""
    joined = Observer()
    for name in _SIGHTS:
        caring = [each for each in observers if getattr(type(each), name) is not getattr(Observer, name)]
        methods = [getattr(each, name) for each in caring]

        def tell(*details, methods=methods):
            for method in methods:
                method(*details)

        setattr(joined, name, methods[0] if len(methods) == 1 else tell)
    return joined


class MonitoredEngine(NativeEngine):
    """Each testbed after the first gets the same HCA, through a reset."""

    device = None

    def __init__(self, params, bus, seed, waves, capture):
        super().__init__(params, bus, seed, waves, random_start=True)
        self.params, self.bus = params, bus
        self.recorders = [Recorder(capture, params)] if capture else []

    @property
    def cycles(self):
        return round(self.now_ns * self.params.clock_mhz / 1000)

    def add(self, params, memory, observer):
        self.monitor, self.depth = DmaMonitor(), Depth()
        monitors = self.monitor, LeakMonitor(self.monitor), self.depth
        for each in monitors:
            each.start(params, memory)
        observer = _together(*self.recorders, *monitors, observer or Observer())
        self.device = (
            self.reset(self.device, memory, observer)
            if self.device
            else super().add(params, memory, observer)
        )
        self.device.read32 = partial(self._read, self.device.read32)
        return self.device

    def _read(self, read32, address):
        """A driver that finds a command running pauses, since each poll costs as much as many cycles."""
        value = read32(address)
        if address == STATUS.offset and value >> STATUS.record["busy"].offset & 1:
            self.run(self.now_ns + _POLL_CYCLES * 1000 / self.params.clock_mhz)
        return value

    def rigged(self, seed, watched=True):
        return rigged(self, self.params, rtl="a", watched=watched, seed=seed, bus=self.bus)

    def close(self):
        """A testbed's end is not the HCA's."""


@contextmanager
def monitored(params, choose, seed, waves, capture=None):
    """An engine whose host bus is drawn by `choose`."""
    bus = HostBus(
        latency_ns=choose.choice([20, 100, 300]),
        write_latency_ns=choose.choice([None, None, 20, 500]),
        outstanding=choose.choice([None, None, None, 8]),
        stall=choose.choice([0, 0.1, 0.1, 0.3]),
        reorder=choose.random() < 0.7,
    )
    engine = MonitoredEngine(params, bus, seed, waves, capture)
    try:
        yield engine
    except Exception as error:
        error.add_note(str(bus))
        raise
    finally:
        NativeEngine.close(engine)
        for recorder in engine.recorders:
            recorder.close()
