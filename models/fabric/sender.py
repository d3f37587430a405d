"""An HCA's way out: flows take turns to issue packets, which wait in a buffer for their payloads."""

from verbena.models.fabric import pacer, selective
from verbena.models.fabric.agenda import TIMEOUT, append, free_item, pop, pop_item, tell_flow, wake
from verbena.models.fabric.compiled import NEVER, NONE, step
from verbena.models.fabric.links import beats_time, blocks_in, goes_before, is_clear, lane_of, transmit
from verbena.models.fabric.packets import bytes_before, enqueue, new_packet, payload_bytes
from verbena.models.fabric.world import ATOMIC, DATA, READ, REQUEST, SELECTIVE, Flow, Item, World

_TURN_BYTES = 1 << 16
_TURN_MESSAGES = 16


@step
def enlist(w: World, number: int) -> None:
    """Gives a flow its turns, now that it may have something to send."""
    flow = w.flows[number]
    if not (flow.listed or flow.sleeping):
        flow.listed = True
        append(w.rosters[flow.source * w.rules.lanes + flow.lane], w.flows, number)
        _fill(w, flow.source, flow.lane)


@step
def _in_flight(w: World, flow: Flow) -> int:
    if w.rules.recovery == SELECTIVE:
        return flow.flying * flow.mtu
    return bytes_before(flow, flow.psn) - bytes_before(flow, flow.acked)


@step
def _may_issue(w: World, number: int) -> bool:
    flow = w.flows[number]
    new = flow.psn < flow.fetched * flow.packets and flow.psn - flow.acked < flow.span
    if flow.failed or not (new or flow.missing) or flow.log_tail - flow.log_head == flow.span:
        return False
    if flow.acked < flow.probed and (flow.probed - 1) // flow.packets >= flow.covered:
        return False
    return _in_flight(w, flow) < w.paces[number].window_bytes and pacer.has_credit(w, number)


@step
def _fill(w: World, host: int, lane_number: int) -> None:
    roster, lane = w.rosters[host * w.rules.lanes + lane_number], lane_of(w, host, lane_number)
    while roster.head != NONE and lane.queued <= w.rules.tx_blocks and roster.packets < w.rules.tx_packets:
        number = roster.head
        may_issue = _may_issue(w, number)
        if may_issue:
            item = _issue(w, number)
            roster.packets += 1
            lane.queued += blocks_in(item)
            roster.turn_bytes += payload_bytes(w.flows[number], item.psn)
            roster.turn_messages += (item.psn + 1) % w.flows[number].packets == 0
        if not may_issue or roster.turn_bytes >= _TURN_BYTES or roster.turn_messages >= _TURN_MESSAGES:
            pop(roster, w.flows)
            roster.turn_bytes = roster.turn_messages = 0
            w.flows[number].listed = may_issue
            if may_issue:
                append(roster, w.flows, number)


@step
def _issue(w: World, number: int) -> Item:
    flow, delays = w.flows[number], w.delays
    host = w.hosts[flow.source]
    psn = selective.next_missing(w, flow) if flow.missing else flow.psn
    cold = psn == flow.issued and (psn == 0 or psn == flow.cold_psn)
    flow.psn = max(flow.psn, psn + 1)
    flow.issued = max(flow.issued, flow.psn)
    index = new_packet(w, number, DATA, psn)
    item, size = w.items[index], payload_bytes(flow, psn)
    item.issued = max(w.clock.now, host.issue_at)
    host.issue_at = item.issued + (delays.issue if host.last_flow == number else delays.issue_another)
    host.last_flow = number
    if w.rules.recovery == SELECTIVE:
        selective.log(w, flow, item)
    pacer.charge(w, number, size)

    nth = psn % flow.packets + 1
    closes_window = _in_flight(w, flow) >= w.paces[number].window_bytes
    if nth == 1 and psn // flow.packets >= flow.covered:
        flow.probed = psn + 1
    item.asks = nth == flow.packets or nth % w.rules.ack_every == 0 or closes_window or flow.probed > psn
    reads = (1 + cold) * (size > 0 and flow.operation != ATOMIC)
    host.loaded_at = max(item.issued + reads * delays.memory, host.loaded_at) + beats_time(w, size)
    enqueue(w, flow.source, index, host.loaded_at + delays.load)
    return item


@step
def serve(w: World, host: int) -> None:
    """Sends the next packet, if the wire is free."""
    port, now = w.ports[host], w.clock.now
    while True:
        chosen, retry_at = NONE, NEVER
        for nth in range(w.rules.lanes):
            lane = lane_of(w, host, nth)
            if lane.head != NONE and is_clear(w, lane):
                due_at = max(w.items[lane.head].ready, port.free_at)
                retry_at = min(retry_at, due_at)
                if due_at <= now and goes_before(w, host, nth, chosen):
                    chosen = nth
        if chosen == NONE:
            wake(w, host, retry_at)
            return
        _send(w, host, pop_item(w, lane_of(w, host, chosen)))
        _fill(w, host, chosen)


@step
def _send(w: World, host: int, index: int) -> None:
    item = w.items[index]
    flow = w.flows[item.flow]
    if item.kind == DATA:
        w.rosters[host * w.rules.lanes + item.lane].packets -= 1
        lane_of(w, host, item.lane).queued -= blocks_in(item)
        if flow.failed or (item.note != flow.epoch and w.rules.recovery != SELECTIVE):
            free_item(w, index)
            return
        flow.data_packets += 1
        flow.resent += item.psn < flow.sent
        flow.sent = max(flow.sent, item.psn + 1)
        w.clock.futile += 1
        if item.asks and (flow.operation != READ or w.rules.recovery == SELECTIVE):
            _await(w, item.flow, item.psn + 1)
    elif item.kind == REQUEST:
        _await(w, item.flow, item.psn * flow.packets)
    transmit(w, host, index, w.clock.now)


@step
def _await(w: World, number: int, psn: int) -> None:
    """The ACK timeout runs only while a packet that asked for an answer has left and not had it."""
    flow = w.flows[number]
    if flow.asked <= flow.acked:
        flow.deadline = w.clock.now + flow.timeout
    flow.asked = max(flow.asked, psn)
    if not flow.timing and flow.timeout < NEVER:
        flow.timing = True
        tell_flow(w, TIMEOUT, flow.deadline, number, 0)
