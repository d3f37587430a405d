"""A capture of what goes into one HCA and comes out, across its resets."""

from verbena.models.wire import CaptureWriter, Link
from verbena.sim.engines import Observer


class Recorder(Observer):
    """Each frame has the time of its last beat."""

    def __init__(self, path, params):
        self._writer = CaptureWriter(path, Link.INFINIBAND if params.infiniband else Link.ETHERNET)
        self._cycle_ns = 1000 / params.clock_mhz

    def frame_in(self, cycle, data, bad):
        self._writer.write(data, round(cycle * self._cycle_ns))

    frame_out = frame_in

    def close(self):
        self._writer.close()
