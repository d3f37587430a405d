"""An HCA's way in: packets wait in a pool, are placed in host memory in order, and are answered."""

from verbena.models.fabric import pacer, posting, selective
from verbena.models.fabric.agenda import (
    ANSWER,
    ANSWERED,
    DELIVERED,
    FETCHED,
    REACT,
    TAKE,
    append,
    free_item,
    pop_item,
    schedule,
    tell_flow,
    tell_port,
)
from verbena.models.fabric.compiled import NEVER, NONE, step
from verbena.models.fabric.links import admit, beats_time, release
from verbena.models.fabric.packets import enqueue, frame_bytes, payload_bytes
from verbena.models.fabric.world import (
    ACK,
    ATOMIC,
    CNP,
    DATA,
    GO_BACK_0,
    NAK,
    READ,
    REQUEST,
    SELECTIVE,
    SEND,
    Flow,
    Host,
    Item,
    World,
)
from verbena.models.spec.opcodes import CREDITS


@step
def arrive(w: World, index: int) -> None:
    host = w.items[index].port
    if admit(w, index):
        append(w.hosts[host], w.threads, index)
        if not w.hosts[host].taking:
            take(w, host)


@step
def take(w: World, number: int) -> None:
    """Takes packets from the pool for as long as the pipeline can."""
    host, now = w.hosts[number], w.clock.now
    host.taking = False
    while host.head != NONE and not host.frozen:
        if host.take_at > now:
            host.taking = True
            tell_port(w, TAKE, host.take_at, number, 0, 0)
            return
        index = pop_item(w, host)
        item = w.items[index]
        staged_at = now + beats_time(w, item.bytes)
        host.take_at = max(staged_at, now + _least_time(w, item))
        release(w, item, staged_at)
        if item.kind == DATA:
            _receive(w, host, index, staged_at)
        elif item.kind == CNP:
            schedule(w, index, REACT, now + w.delays.react)
        elif item.kind == REQUEST:
            schedule(w, index, FETCHED, max(now + w.delays.serve, host.placed_at + w.delays.memory))
        else:
            schedule(w, index, ANSWERED, now)


@step
def _least_time(w: World, item: Item) -> int:
    operation, delays = w.flows[item.flow].operation, w.delays
    if item.kind == REQUEST:
        return delays.take_read
    if item.kind == DATA and operation == SEND:
        return delays.take_send
    return delays.take_atomic if item.kind == DATA and operation == ATOMIC else delays.take_write


@step
def _receive(w: World, host: Host, index: int, staged_at: int) -> None:
    item, delays = w.items[index], w.delays
    flow, kind, answers = w.flows[item.flow], ACK, item.asks
    if item.marked:
        pacer.notice_mark(w, item.flow)
    if w.rules.recovery == SELECTIVE:
        is_new = selective.receive(w, flow, item.psn)
        if is_new:
            _place(w, host, flow, item.psn, staged_at, True)
        answers = answers or not is_new or flow.expected != item.psn + 1  # It may leave a gap, or fill one.
    elif item.psn == flow.expected:
        flow.expected, flow.refused = flow.expected + 1, False
        _place(w, host, flow, item.psn, staged_at, flow.expected > flow.furthest)
    elif item.psn > flow.expected:
        kind, answers, flow.refused = NAK, not flow.refused, True
        if w.rules.recovery == GO_BACK_0:
            flow.expected -= flow.expected % flow.packets
    flow.furthest = max(flow.furthest, flow.expected)
    if flow.operation == READ and not flow.failed:
        posting.request_more(w, item.flow)

    # All that follows waits for the write responses.
    written_at = max(host.placed_at + delays.memory, staged_at)
    if (
        flow.on_delivery != NONE
        and flow.expected // flow.packets > flow.delivered
        and item.psn < flow.expected
    ):
        tell_flow(w, DELIVERED, written_at + delays.deliver, item.flow, flow.expected // flow.packets)
    unspoken = flow.operation == READ and w.rules.recovery != SELECTIVE and kind == ACK
    if not (answers or unspoken):
        free_item(w, index)
        return
    item.kind, item.note, item.psn, item.lane, item.forward = kind, item.psn, flow.expected, flow.lane, False
    item.bytes = frame_bytes(w, flow, kind, 0)
    if w.rules.recovery != SELECTIVE:
        item.note = _covered(flow) if flow.operation == SEND else NEVER
    if unspoken:  # A READ's requester is here, and knows how far it has got.
        schedule(w, index, ANSWERED, written_at)
    else:
        schedule(
            w, index, ANSWER, written_at + (delays.operate if flow.operation == ATOMIC else delays.answer)
        )


@step
def _covered(flow: Flow) -> int:
    """Its program posts a receive for each message that may be outstanding."""
    used, credits = flow.expected // flow.packets, 0
    for each in CREDITS:
        if used + each <= min(flow.completed + flow.depth, flow.count):
            credits = each
    return used + credits


@step
def _place(w: World, host: Host, flow: Flow, psn: int, staged_at: int, is_new: bool) -> None:
    size, delays = payload_bytes(flow, psn), w.delays
    cold = is_new and (flow.placed_bytes == 0 or psn == flow.cold_psn)
    misses = size > 0 and (cold or (flow.scatters and psn % flow.packets == 0))
    if misses and host.miss_limit:
        host.take_at = max(host.take_at, w.clock.now + delays.memory // host.miss_limit)
    reads = int(misses) + int(flow.operation == SEND or flow.operation == ATOMIC)
    read_at = staged_at + reads * delays.memory
    # A receive WQE comes after the payloads that the host is reading.
    if flow.operation == SEND and psn % flow.packets == 0:
        read_at = max(read_at, host.loaded_at)
    host.placed_at = max(read_at, host.placed_at) + beats_time(w, size)
    host.take_at = max(host.take_at, host.placed_at - delays.staging)
    if is_new:
        flow.placed_bytes += size
        flow.first_placed_at, flow.last_placed_at = min(flow.first_placed_at, w.clock.now), w.clock.now
        w.clock.futile = 0


@step
def answer(w: World, index: int) -> None:
    """An ACK or NAK passes the loader too, behind the payloads that are being read."""
    host = w.flows[w.items[index].flow].destination
    enqueue(w, host, index, max(w.clock.now, w.hosts[host].loaded_at + w.delays.load))
