"""A far end whose link layer is worked by hand, and checks that many InfiniBand cases make."""

from contextlib import contextmanager

from verbena.models.spec import port, registers
from verbena.models.spec.headers import FLOW_CONTROL, LRH, VCRC_BYTES, LinkNextHeader
from verbena.models.spec.port import BLOCK_BYTES, LINK_PACKET_BYTES, MANAGEMENT_VL, PORT_COUNTERS
from verbena.models.wire import Header, Packet, vcrc
from verbena.testbench.hca.cases.frames import drops
from verbena.testbench.hca.cases.services import UD, datagram
from verbena.testbench.hca.cases.support import counting, row
from verbena.testbench.hca.ends import RawPeer

DOWN, INIT, ARMED, ACTIVE = port.PortState
CREDITS = 1 << port.CREDIT_BITS
PLENTY = port.MAX_CREDITS
FATES = list(PORT_COUNTERS)[:6]
"""The counters of which each packet that arrives raises one."""
_ALSO_THE_PORTS = ("rx_malformed", "rx_icrc_error", "rx_wrong_address")


def blocks(*frames):
    sizes = (len(frame.encode() if isinstance(frame, Packet) else frame) for frame in frames)
    return sum(-(-size // BLOCK_BYTES) for size in sizes)


def window(rig, vls=None):
    return port.window(rig.params.rx_pool_kib, vls or rig.params.lanes)


def flow_control(vl, fccl, fctbs=0, op=port.FlowOp.NORMAL):
    return Packet.of(Header.of(FLOW_CONTROL, op=op, fctbs=fctbs % CREDITS, vl=vl, fccl=fccl % CREDITS))


def raw_datagram(rig, message, ipv6=False, **fields):
    """A packet for node `a`. `message` is all that follows the LRH."""
    kind = LinkNextHeader.IPV6 if ipv6 else LinkNextHeader.RAW
    lrh = Header.of(LRH, lnh=kind, dlid=rig.a.lid, slid=RawPeer.LID)
    return Packet.of(lrh, payload=bytes(message)).replace(**fields)


def shortened(packet, words):
    """The start of a packet, which the link layer finds nothing wrong with."""
    start = packet.replace(pkt_len=words).encode()[: 4 * words]
    return start + vcrc(start).to_bytes(VCRC_BYTES, "little")


def qp0(rig, **attrs):
    return rig.raw(qp_type=UD, qp_num=0, **attrs)


def smp(peer, payload=b"smp!", **fields):
    return datagram(peer, payload, **{"vl": MANAGEMENT_VL, "src_qp": 0} | fields)


def write_now(node, register, **fields):
    """Sets a register past the driver's checks."""
    node.driver.write(register, **fields)
    node.driver.read(registers.ID)


def enters(rig, state):
    rig.tb.run_until(lambda: rig.a.port.state is state)


def restart(rig, **control):
    """Takes the port of `a` down, and lets it come back to Init."""
    rig.a.port.configure(disabled=1)
    enters(rig, DOWN)
    rig.tb.run_until(lambda: not rig.a.wire.up)
    rig.a.port.configure(disabled=0, **control)
    enters(rig, INIT)


def link_drops(rig, peer, fate, frames, counter="rx_mac_error", **options):
    """The link layer drops each frame as `fate`."""
    with row(fate), counting(rig.a.port, **dict.fromkeys(FATES, 0) | {fate: len(frames)}):
        drops(rig, peer, counter, frames, **options)


def hca_drops(rig, peer, counter, frames):
    """Each frame passes the link layer, and is then dropped as `counter`."""
    rises = {"port_rcv_packets": len(frames), "port_rcv_errors": len(frames) * (counter in _ALSO_THE_PORTS)}
    with row(counter), counting(rig.a.port, **dict.fromkeys(FATES, 0) | rises):
        drops(rig, peer, counter, frames)


@contextmanager
def kept_off_the_wire(rig, peer, counter="port_xmit_discards", packets=1):
    """To the transport, the packets sent meanwhile are sent and lost."""
    fates = {"port_xmit_packets": 0, "port_xmit_discards": 0, "port_xmit_constraint_errors": 0}
    with counting(rig.a, sent_pkts=packets), counting(rig.a.port, **fates | {counter: packets}):
        yield
        peer.hears_nothing()


def updates(tap, vl=None):
    """The flow-control headers that a tap has seen."""
    found = [packet.flow_control for packet in tap.packets if "flow_control" in packet]
    return [each for each in found if vl in (None, each.vl)]


@contextmanager
def credits_kept(rig):
    """Afterwards, each VL of `a` and `b` is offered its whole window again. Yields a tap on each."""
    taps = [rig.wire.tap(sender=node, link_packets=True) for node in (rig.a, rig.b)]
    yield taps
    for _ in range(2):
        rig.tb.run(port.REPEAT_NS + rig.quiet_ns / 4)
    for sender, receiver in (taps, taps[::-1]):
        for vl in range(rig.params.lanes):
            free = (updates(receiver, vl)[-1].fccl - updates(sender, vl)[-1].fctbs) % CREDITS
            assert free == window(rig), f"VL{vl} is left with {free} credits of {window(rig)}"


class Neighbour:
    """The far end of the wire of `a`. It sends what it is told to, with or without credit, and nothing else.

    To a `RawPeer` it is a wire, which carries no link packets. `vls` are given credit at the start.
    """

    def __init__(self, rig, vls=(), **options):
        self._rig, self.wire = rig, rig.tb.open_wire(rig.a, credits=False, **options)
        self.tap, self.send = self.wire.tap(sender=rig.a, link_packets=True), self.wire.send
        for vl in vls:
            self.grant(vl)

    def grant(self, vl, fccl=PLENTY, **fields):
        self.send(flow_control(vl, fccl, **fields))

    def latest(self, vl):
        """The VL's flow-control header, once any change in its credit limit has been told."""
        self._rig.tb.run(self._rig.quiet_ns + port.UPDATE_NS)
        return updates(self.tap, vl)[-1]

    def recv(self):
        frames = self.wire.received
        self._rig.tb.run_until(lambda: any(len(frame.data) != LINK_PACKET_BYTES for frame in frames))
        while len((frame := frames.popleft()).data) == LINK_PACKET_BYTES:
            pass
        return frame

    def drain(self, quiet_ns):
        return [frame for frame in self.wire.drain(quiet_ns) if len(frame.data) != LINK_PACKET_BYTES]
