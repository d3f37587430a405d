"""Checks that many cases make."""

from contextlib import contextmanager

from verbena.models.spec import registers, rings
from verbena.models.spec.codes import Cause, QpState, WcStatus, WrOpcode
from verbena.models.spec.opcodes import ATOMIC_BYTES, Nak, Operation
from verbena.sim import verbs

MTU = 256
PAGE, HUGE_PAGE = (1 << shift for shift in rings.PAGE_SHIFTS)
FLUSHED = WcStatus.WR_FLUSH_ERR
WRITE, SEND, READ = WrOpcode.RDMA_WRITE, WrOpcode.SEND, WrOpcode.RDMA_READ
ADD, SWAP = WrOpcode.ATOMIC_FETCH_AND_ADD, WrOpcode.ATOMIC_CMP_AND_SWP
SLOW_WRITES = {"latency_ns": 50, "write_latency_ns": 2000}
WIDE = {"max_send_sge": rings.MAX_SGE, "max_inline_data": rings.MAX_INLINE_BYTES}

_REFUSALS = {
    Nak.INVALID_REQUEST: (Cause.INVALID_REQUEST, "resp_invalid_request"),
    Nak.REMOTE_ACCESS: (Cause.REMOTE_ACCESS, "resp_remote_access_errors"),
    Nak.REMOTE_OPERATION: (Cause.REMOTE_OPERATION, "resp_remote_op_errors"),
}


@contextmanager
def row(name):
    """Says which row of a table a failure belongs to."""
    try:
        yield
    except Exception as error:
        error.add_note(f"  row    {name}")
        raise


@contextmanager
def counting(node, **rises):
    """Checks that these counters of a node or a port rise by exactly so much."""
    before = node.counters(*rises)
    yield
    risen = {name: value - before[name] for name, value in node.counters(*rises).items()}
    assert risen == rises, f"the counters rise by {risen}, not {rises}"


def count(node, name):
    return node.counters(name)[name]


def state(end):
    return end.qp.query().qp_state


def stock(end, receives=1, length=0, at=0):
    """Posts receives, and waits until the HCA knows of them."""
    for _ in range(receives):
        end.receive(length, at)
    end.qp.query()


def hold(node, *lanes):
    """Pauses these lanes and releases the others."""
    node.driver.write(registers.LANE_PAUSE, lanes=sum(1 << lane for lane in lanes))
    node.driver.read(registers.LANE_PAUSE)


def release(node):
    hold(node)


def admit(node, *pkeys):
    """On InfiniBand, puts the port in these partitions as well as the default one."""
    if node.params.infiniband:
        node.set_pkeys([0xFFFF, *pkeys])


def events(node):
    """Takes the asynchronous events that wait, as (type, QP number)."""
    return [(event.event_type, event.qp_num) for event in iter(node.get_async_event, None)]


def has_failed(rig, end, cause):
    """Checks that the QP enters ERR by itself, and takes its event."""
    rig.tb.run_until(lambda: end.node.driver.device.irq)
    event, attr = end.node.get_async_event(), end.qp.query()
    assert (event.qp_num, event.cause) == (end.qp.qp_num, cause)
    assert (attr.qp_state, attr.cause) == (QpState.ERR, cause)


@contextmanager
def refusal(rig, peer, nak):
    """Checks that the responder refuses one request with `nak`, and so fails."""
    cause, counter = _REFUSALS[nak]
    with counting(rig.a, **{counter: 1}):
        yield
        has_failed(rig, peer.end, cause)


def train(family, first, packets):
    """The gists of a whole message, such as `train("WRITE", 5, 2) == ["WRITE_FIRST 5", "WRITE_LAST 6"]`."""
    places = ["ONLY"] if packets == 1 else ["FIRST", *["MIDDLE"] * (packets - 2), "LAST"]
    return [f"{family}_{place} {first + number}" for number, place in enumerate(places)]


def respond(peer, psn, data):
    """Sends all the responses to a READ."""
    pieces = [data[at : at + MTU] for at in range(0, len(data) or 1, MTU)]
    for number, due in enumerate(train("READ_RESPONSE", psn, len(pieces))):
        peer.send(Operation[due.split()[0]], psn + number, payload=pieces[number])


def payloads(packets):
    return b"".join(packet.payload for packet in packets)


def word(value):
    """A number as an atomic keeps it in memory."""
    return (value % (1 << 8 * ATOMIC_BYTES)).to_bytes(ATOMIC_BYTES, "little")


def outcomes(end, count):
    return [(wc.wr_id, wc.status) for wc in end.cq.wait(count)]


def push(end, extension=b"", wr_id=0, **fields):
    """Posts a WQE with any fields at all. In a wide ring, give it an extension."""
    wqe = rings.SEND_WQE.pack(**{"signaled": 1} | fields)
    end.qp.sq.push((extension and extension.ljust(rings.SLOT_BYTES, b"\0")) + wqe, wr_id)
    end.qp.sq.ring()


def listing(sges):
    """The extension of a `listed` WQE."""
    return b"".join(rings.SGE.pack(address=sge.addr, length=sge.length, lkey=sge.lkey) for sge in sges)


def post(end, opcode, sge, **fields):
    """Posts a work request whose buffer is not simply a part of the end's own region."""
    end.qp.post_send(verbs.SendWR(opcode, [sge], **fields))


@contextmanager
def raw_bystander(rig):
    """Another QP on the open wire is in the middle of a message each way, and finishes both afterwards."""
    end, peer = rig.raw(size=2 * MTU, psn=7000, path_mtu=MTU)
    data = rig.noise(MTU + 9)
    end.read(9, at=MTU + 100)
    peer.send(Operation.WRITE_FIRST, 7000, payload=data[:MTU], **peer.reth(len(data)))
    peer.hears("READ_REQUEST 7000")
    yield
    peer.send(Operation.WRITE_LAST, 7001, payload=data[MTU:], ack_req=1)
    respond(peer, 7000, b"bystander")
    peer.hears("ACK 7001")
    end.succeed()
    end.holds((0, data), (MTU + 100, b"bystander"))


@contextmanager
def bystander(rig, **attrs):
    """Another pair of QPs has traffic under way at the start, and still works afterwards."""
    a, b = rig.pair(size=3000, path_mtu=MTU, **attrs)
    a.write(1000)
    b.read(1000, at=1000, to=1000)
    yield
    a.receive(1000, at=2000)
    b.send(1000, at=2000)
    a.succeed(2)
    b.succeed(2)
    a.holds((2000, b.data[2000:]))
    b.holds((0, a.data[:2000]))
