"""What the Ethernet port's cases share. As a rule, priority 3 is lossless and in lane 1."""

from functools import partial

from verbena.models.spec import ethernet as e
from verbena.models.spec.codes import QpType
from verbena.models.spec.congestion import PACKET_OVERHEAD_BYTES
from verbena.models.spec.port import BLOCK_BYTES
from verbena.models.wire import decode, is_mac_control, pause_frame
from verbena.models.wire.control import CNP_OPCODE
from verbena.sim import verbs
from verbena.sim.dcb.ports import ethernet_port
from verbena.sim.engines import wire_ns
from verbena.sim.verbs.addresses import mac_number
from verbena.sim.verbs.priorities import nibbles
from verbena.sim.wires.frames import frame_bytes
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.ends import RawPeer

ethernet_case = partial(case, presets=NARROW, infiniband=False)

UC = QpType.UC
LOSSLESS, LANE = 3, 1
FOR_EVER = 0xFFFF
"""The longest pause, and the `reserved` that is no limit."""
FILLER_BLOCKS = 17
LAG_CYCLES = 150
"""More than a port takes to act on a frame or a setting."""


def classify(end, lanes=None, lossless=(LOSSLESS,)):
    """`lanes` has the lane of each priority that is not in lane 0."""
    lanes = {LOSSLESS: LANE} if lanes is None else lanes
    port = ethernet_port(end)
    port.write(e.LANE_MAP, lanes=nibbles([lanes.get(each, 0) for each in range(e.PRIORITIES)]))
    port.write(e.PRIORITY, lossless=sum(1 << each for each in lossless))


def limit(node, lane, reserved, alpha=0):
    node.port.write(e.LANE_BUFFER, lane, reserved=reserved, alpha=alpha)


def status(node, name):
    return node.port.pauses()[name]


def path(priority, **fields):
    """The way to a `RawPeer`."""
    return verbs.AHAttr(**{"dgid": RawPeer.IP, "dmac": RawPeer.MAC, "traffic_class": priority << 5} | fields)


def sender(rig, priority=LOSSLESS, lane=LANE, **attrs):
    """`rig.raw`, for a QP of this priority."""
    return rig.raw(ah_attr=path(priority), lane=lane, **attrs)


def pause(peer, times):
    peer.wire.send(pause_frame(mac_number(peer.MAC), times))


def cnp_for(peer, **fields):
    return peer.packet(CNP_OPCODE, 0, **{"becn": 1, "mig_req": 0} | fields)


def blocks(frame):
    return -(-len(frame_bytes(frame)) // BLOCK_BYTES)


def quanta_ns(rig, quanta):
    return quanta * e.QUANTUM_BITS / rig.a.wire.gbps


def quanta_in(rig, ns):
    return round(ns / quanta_ns(rig, 1))


def frames_ns(rig, *frames):
    return sum(wire_ns(len(frame_bytes(frame)), rig.params) for frame in frames)


def offer(rig, wire, frames):
    """Sends frames back to back, and waits until the port has judged the last."""
    for frame in frames:
        wire.send(frame)
    rig.tb.run(frames_ns(rig, *frames) + rig.cycles_ns(LAG_CYCLES))


def taken(wire):
    """Removes the frames that the port has sent so far."""
    return [wire.received.popleft() for _ in range(len(wire.received))]


def pauses_in(frames):
    return [frame for frame in frames if is_mac_control(frame.data)]


def packets_in(frames):
    """Pairs of a time and a packet."""
    return [(frame.time_ns, decode(frame.data)) for frame in frames if not is_mac_control(frame.data)]


def cost(packet):
    """What the pacer charges."""
    return len(packet.payload) + PACKET_OVERHEAD_BYTES


def fill_transmit_buffers(rig, lanes=1):
    """Waits until lanes that may not send have fetched all that they have room for."""
    beats = lanes * rig.params.tx_buffer_kib * 1024 / rig.params.beat_bytes
    rig.tb.run(rig.quiet_ns + rig.cycles_ns(beats) / (1 - rig.tb.bus.stall))


def transfer_ns(rig, end):
    start = rig.tb.now_ns
    end.write(len(end.data))
    end.succeed()
    return rig.tb.now_ns - start


def is_as_fast(rig, end, alone_ns):
    """Within 2%, and what host memory's latency varies by."""
    ns = transfer_ns(rig, end)
    assert ns <= 1.02 * alone_ns + rig.tb.bus.latency_ns, f"it takes {ns:.0f} ns, and {alone_ns:.0f} alone"


class Clog:
    """A host that has hung, and a receive path that is full: from now on each frame stays in the buffer.

    Make all other QPs first. Lane 0 is left holding a few frames.
    """

    def __init__(self, rig):
        self._rig = rig
        self.end, self.peer = rig.raw(qp_type=UC)
        self.wire, self._payload = self.peer.wire, bytes(rig.noise(1000))
        rig.a.memory.freeze()
        self.offer(0, 1)
        if not rig.a.port.held(0):  # The RTL has room further on.
            self.offer(0, rig.params.rx_staging_kib - 4)
        while not rig.a.port.held(0):
            self.offer(0, 1)

    def frame(self, priority):
        """One of FILLER_BLOCKS, which draws no answer."""
        return self.peer.writing(0, self._payload, dscp=priority << 3, ack_req=0).encode()

    def offer(self, priority, count):
        offer(self._rig, self.wire, [self.frame(priority)] * count)

    def clear(self):
        rig = self._rig
        rig.a.memory.thaw()
        rig.tb.run_until(lambda: not any(map(rig.a.port.held, range(rig.params.lanes))))
        rig.tb.run(rig.quiet_ns)
        self.end.holds((0, self._payload))
