"""A switch: queues at the inputs for each lane of each output, a crossbar, and a short queue at an output."""

from verbena.models.fabric.agenda import STORED, append, chance, free_item, mix, pop, pop_item, schedule, wake
from verbena.models.fabric.compiled import NEVER, NONE, step
from verbena.models.fabric.links import (
    admit,
    blocks_in,
    goes_before,
    is_clear,
    lane_of,
    release,
    transmit,
)
from verbena.models.fabric.world import (
    ADAPTIVE,
    BY_DESTINATION,
    DATA,
    MAX_HOPS,
    SPRAYED,
    Item,
    Lane,
    Port,
    Route,
    World,
)
from verbena.models.spec.port import BLOCK_BYTES

PATIENCE = 16
"""The turns after which an output waits for an input that it has never found free."""
_GRADE_PACKETS = 2


@step
def arrive(w: World, index: int) -> None:
    """On InfiniBand that is the packet's head, and it is `STORED` first only for a faster output."""
    item = w.items[index]
    entry, number = w.ports[item.port], exit_for(w, item)
    cutting = w.rules.infiniband and item.event != STORED
    if cutting and number != NONE and w.ports[number].byte_time < entry.byte_time:
        schedule(w, index, STORED, item.ready + w.delays.forward)
        return
    if not admit(w, index):
        return
    if number == NONE:
        entry.drops += 1
        release(w, item, w.clock.now)
        free_item(w, index)
        return
    port, onward = w.ports[number], item.lane + entry.climbs * w.rules.level_lanes
    onward = onward if onward < w.rules.lanes else item.lane
    lane, queue = lane_of(w, number, onward), port.queues + onward * port.radix
    queue += 0 if w.rules.output_queues else entry.place
    if _is_open(w, number, lane) and entry.input_free_at <= w.clock.now:
        _cross(w, number, onward, index)
        return
    if lane.head == NONE:
        lane.moved_at = max(lane.moved_at, w.clock.now)
    if w.queues[queue].head == NONE:
        append(lane, w.queues, queue)
    append(w.queues[queue], w.threads, index)
    lane.queued += blocks_in(item)
    serve(w, number)


@step
def _opens_at(w: World, port: Port) -> int:
    return max(port.output_free_at, port.free_at - int(w.rules.output_bytes * port.byte_time))


@step
def _is_open(w: World, number: int, lane: Lane) -> bool:
    """Whether a packet for this output would have no reason to queue."""
    for nth in range(w.rules.lanes):
        if lane_of(w, number, nth).head != NONE:
            return False
    return is_clear(w, lane) and not lane.storming and _opens_at(w, w.ports[number]) <= w.clock.now


@step
def route_of(w: World, item: Item) -> int:
    flow = w.flows[item.flow]
    host = flow.destination if item.forward else flow.source
    return w.ports[item.port].switch * w.rules.columns + w.hosts[host].column


@step
def exit_for(w: World, item: Item) -> int:
    flow, switch = w.flows[item.flow], w.ports[item.port].switch
    host = flow.destination if item.forward else flow.source
    route = w.routes[route_of(w, item)]
    if route.count <= 1:
        return w.exits[route.first].port if route.count == 1 else NONE if route.count else w.ports[host].peer
    if w.rules.paths == BY_DESTINATION:
        return w.exits[route.first + host // w.switches[switch].divisor % route.count].port
    if w.rules.paths == ADAPTIVE and item.kind == DATA:
        return _lightest(w, route, item.lane)
    path = item.issued if w.rules.paths == SPRAYED and item.kind == DATA else 0
    choice = mix(mix(2 * item.flow + item.forward) + w.switches[switch].salt + path) % route.count
    return w.exits[route.first + choice].port


@step
def _lightest(w: World, route: Route, lane: int) -> int:
    """Queues are graded coarsely, and ties go at random. Else flows in step would each keep to one way."""
    best, least, offset = NONE, NEVER, int(chance(w) * route.count)
    for nth in range(route.count):
        number = w.exits[route.first + (nth + offset) % route.count].port
        port = w.ports[number]
        waiting = int(_waiting_bytes(w, port, lane_of(w, number, lane)))
        grade = NEVER - 1 if port.down else waiting // (_GRADE_PACKETS * w.rules.largest_blocks * BLOCK_BYTES)
        if grade < least:
            best, least = number, grade
    return best


@step
def _waiting_bytes(w: World, port: Port, lane: Lane) -> float:
    return lane.queued * BLOCK_BYTES + max(port.free_at - w.clock.now, 0) / port.byte_time


@step
def serve(w: World, number: int) -> None:
    """Takes packets across to an output for as long as it can."""
    port, now = w.ports[number], w.clock.now
    while True:
        opens_at, chosen, queue, retry_at = _opens_at(w, port), NONE, NONE, NEVER
        for nth in range(w.rules.lanes):
            lane = lane_of(w, number, nth)
            while lane.storming and lane.head != NONE:
                discard(w, port, lane)
            if lane.head == NONE or not is_clear(w, lane):
                continue
            if opens_at > now:
                retry_at = opens_at
                break
            found, free_at = _first_free(w, lane)
            retry_at = min(retry_at, free_at)
            if found != NONE and goes_before(w, number, nth, chosen):
                chosen, queue = nth, found
        if chosen == NONE:
            wake(w, number, retry_at)
            return
        _cross(w, number, chosen, _dequeue(w, lane_of(w, number, chosen), queue))


@step
def _first_free(w: World, lane: Lane) -> tuple[int, int]:
    """The next queue in turn whose input is free, and else when the first will be."""
    queue, soonest = lane.head, NEVER
    while queue != NONE:
        free_at = w.ports[w.items[w.queues[queue].head].port].input_free_at
        if free_at <= w.clock.now or w.queues[queue].passed >= PATIENCE:
            return queue, soonest
        queue, soonest = w.queues[queue].next, min(soonest, free_at)
    return NONE, soonest


@step
def _dequeue(w: World, lane: Lane, number: int) -> int:
    """Those before it lose their turns."""
    while lane.head != number:
        w.queues[lane.head].passed += 1
        append(lane, w.queues, pop(lane, w.queues))
    queue = w.queues[pop(lane, w.queues)]
    index, queue.passed = pop_item(w, queue), 0
    if queue.head != NONE:
        append(lane, w.queues, number)
    lane.queued -= blocks_in(w.items[index])
    return index


@step
def discard(w: World, port: Port, lane: Lane) -> None:
    """Drops the packet whose turn it is."""
    index = _dequeue(w, lane, lane.head)
    port.drops += 1
    release(w, w.items[index], w.clock.now)
    free_item(w, index)


@step
def _marks(w: World, port: Port, lane: Lane) -> bool:
    if port.mark_chance < 0 or lane.queued <= port.mark_low:
        return False
    return lane.queued > port.mark_high or chance(w) < (lane.queued - port.mark_low) * port.mark_chance


@step
def _cross(w: World, number: int, onward: int, index: int) -> None:
    port, item = w.ports[number], w.items[index]
    entry, lane = w.ports[item.port], lane_of(w, number, onward)
    start = max(w.clock.now, entry.input_free_at)
    beats = (item.bytes + w.delays.crossbar_bytes - 1) // w.delays.crossbar_bytes
    end = max(start + max(beats * w.delays.beat, w.delays.match), item.ready + w.delays.forward)
    if not w.rules.output_queues:
        entry.input_free_at = port.output_free_at = end
    release(w, item, end)
    item.lane = onward
    if item.kind == DATA and _marks(w, port, lane):
        item.marked = True
        port.marks += 1
    if item.kind == DATA and w.rules.control and item.hops < MAX_HOPS:
        report, hop = w.reports[index], item.hops
        report.queue_bytes[hop], report.port[hop] = _waiting_bytes(w, port, lane), number
        report.sent_bytes[hop] = port.bytes + port.packets * w.rules.gap_bytes
        report.time_ns[hop], report.gbps[hop] = max(start, port.free_at) / 1000, 8000 / port.byte_time
        item.hops += 1
    transmit(w, number, index, start)
