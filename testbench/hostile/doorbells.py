"""Garbage doorbells. Some name nothing, some name another context's queues, and some are obeyed."""

from verbena.models.spec import registers as r
from verbena.models.spec.codes import QpState
from verbena.sim.host.driver import INDEX_MASK
from verbena.testbench.hostile.values import awkward


def ring_garbage(arena):
    """It is never on the witness's page, which a hostile process could not have mapped."""
    choose, witness = arena.choose, arena.witness.end
    end = witness if choose.random() < 0.2 else choose.choice(arena.flows)
    register, number, count, size = choose.choice(
        [
            *[(r.SEND_DOORBELL, end.qp.qp_num, end.qp.sq.head, end.qp.sq.size)] * 3,
            *[(r.RECV_DOORBELL, end.qp.qp_num, end.qp.rq.head, end.qp.rq.size)] * 2,
            (
                choose.choice([r.CQ_DOORBELL, r.CQ_ARM, r.CQ_ARM_SOLICITED]),
                end.cq.handle,
                end.cq.ring.taken,
                end.cq.cqe,
            ),
            (r.SRQ_DOORBELL, arena.srq.handle, arena.srq.rq.head, arena.srq.rq.size),
        ]
    )
    step = choose.choice([0, 1, 2, size - 1, size, size + 1, -1, -size, 1 << 15, choose.getrandbits(16)])
    page, offset = 0, register.offset - r.DOORBELL_PAGE
    match choose.randrange(6):
        case 0:
            page = choose.choice([each for each in range(r.CONTEXTS) if each != witness.qp.context.index])
        case 1:
            number = awkward(choose, number, 24 if register.count > 1 else 16)
        case 2:
            offset, number = 4 * choose.randrange(r.DOORBELL_PAGE_BYTES // 4), number & 0xFFFF
    _write(arena, page, offset + 4 * (number >> 16), number & 0xFFFF, count + step & INDEX_MASK)


def flood(arena):
    """Moves a ring's index on by its size again and again, now and then right round its 16 bits."""
    choose = arena.choose
    qp = choose.choice(arena.flows).qp
    queue = choose.choice([qp.sq, qp.rq])
    laps = (INDEX_MASK + 1) // queue.size + choose.randint(-2, 2)
    for _ in range(laps if choose.random() < 0.02 and not qp.srq else choose.randint(2, 12)):
        queue.head += queue.size
        queue.ring()


def _write(arena, page, offset, low, index):
    """If the HCA will obey it, the host takes the stale entries that it announces as posted."""
    queues = {(r.SRQ_DOORBELL.offset, arena.srq.handle): arena.srq.rq}
    for flow in arena.flows:
        qp = flow.qp
        word, low_bits = 4 * (qp.qp_num >> 16), qp.qp_num & 0xFFFF
        if flow.state is not QpState.RTR:
            queues[r.SEND_DOORBELL.offset + word, low_bits] = qp.sq
        if not qp.srq:
            queues[r.RECV_DOORBELL.offset + word, low_bits] = qp.rq
    address = r.DOORBELL_PAGE + page * r.DOORBELL_PAGE_BYTES + offset
    if (queue := queues.get((address, low))) and (step := index - queue.head & INDEX_MASK) <= queue.size:
        for _ in range(step):
            start = queue.head % queue.size * queue.entry_bytes
            queue.push(queue.dma.array[start : start + queue.entry_bytes].tobytes())
    arena.node.driver.device.write32(address, index << 16 | low)
