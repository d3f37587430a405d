"""What every port does: choose a lane, put a packet on its wire, and hold its neighbour back."""

from verbena.models.fabric.agenda import (
    ARRIVE,
    CREDIT,
    FREED,
    PAUSE,
    RESUME,
    chance,
    free_item,
    schedule,
    tell_port,
    wake,
)
from verbena.models.fabric.compiled import NONE, step
from verbena.models.fabric.world import Item, Lane, Port, World
from verbena.models.spec.port import BLOCK_BYTES

_PAUSE_BYTES = 84


@step
def lane_of(w: World, port: int, lane: int) -> Lane:
    return w.lanes[port * w.rules.lanes + lane]


@step
def blocks_in(item: Item) -> int:
    return (item.bytes + BLOCK_BYTES - 1) // BLOCK_BYTES


@step
def beats_time(w: World, size: int) -> int:
    """That of so many bytes on an HCA's datapath."""
    return (size + w.delays.beat_bytes - 1) // w.delays.beat_bytes * w.delays.beat


@step
def _blocks_time(port: Port, blocks: int) -> int:
    return int(blocks * BLOCK_BYTES * port.byte_time)


@step
def is_clear(w: World, lane: Lane) -> bool:
    """Whether flow control lets it send."""
    return lane.credits >= w.rules.largest_blocks if w.rules.infiniband else not lane.paused


@step
def goes_before(w: World, port: int, one: int, other: int) -> bool:
    """Of two lanes that can send: by rank, and then by how little each has had of its share."""
    if other == NONE or w.classes[one].rank != w.classes[other].rank:
        return other == NONE or w.classes[one].rank > w.classes[other].rank
    return lane_of(w, port, one).turn < lane_of(w, port, other).turn


@step
def transmit(w: World, number: int, index: int, earliest: int) -> None:
    port, item = w.ports[number], w.items[index]
    lane = lane_of(w, number, item.lane)
    size = max(item.bytes, w.rules.least_bytes) + w.rules.gap_bytes
    start, time = max(earliest, port.free_at), int(size * port.byte_time + 0.5)
    port.begun_at, port.free_at, port.last_lane = start, start + time, item.lane
    port.packets += 1
    port.bytes += size - w.rules.gap_bytes
    port.turn = max(lane.turn, port.turn)  # A lane that has been idle has saved nothing up.
    lane.turn = port.turn + size / w.classes[item.lane].weight
    lane.busy += time
    lane.moved_at = start
    w.clock.moved_at = max(w.clock.moved_at, port.free_at + port.delay)

    counted_out = port.lose_every and port.packets % port.lose_every == 0
    if port.down or counted_out or (port.loss and chance(w) < port.loss):
        port.lost += 1
        free_item(w, index)
        return
    item.port, item.ready = port.peer, port.free_at + port.delay
    if w.rules.infiniband:
        lane.credits -= blocks_in(item)
    if port.peer < w.rules.hosts:
        schedule(w, index, ARRIVE, item.ready)
    else:
        seen = start + port.delay if w.rules.infiniband else item.ready
        schedule(w, index, ARRIVE, seen + w.delays.forward)


@step
def _limit(port: Port, lane: Lane) -> int:
    return lane.reserved + int(lane.alpha * max(port.shared - port.held, 0))


@step
def admit(w: World, index: int) -> bool:
    """Takes room for a packet that has arrived, or drops it."""
    item = w.items[index]
    port, lane, blocks = w.ports[item.port], lane_of(w, item.port, item.lane), blocks_in(item)
    lossless = w.classes[item.lane].lossless
    over = not lossless and lane.held > 0 and lane.held >= _limit(port, lane)
    if not w.rules.infiniband and (over or port.held + blocks > port.blocks):
        port.drops += 1
        free_item(w, index)
        return False
    port.held += blocks
    lane.held += blocks
    pauses = lossless and not (w.rules.infiniband or lane.pausing or port.muted)
    if pauses and lane.held >= _limit(port, lane):
        send_pause(w, item.port, item.lane, True)
    return True


@step
def release(w: World, item: Item, gone_at: int) -> None:
    port, lane, blocks = w.ports[item.port], lane_of(w, item.port, item.lane), blocks_in(item)
    port.held -= blocks
    lane.held -= blocks
    if w.rules.infiniband:
        # Blocks are freed as they are read. A sender that is short of credit needs only the first few.
        unneeded = (lane.reserved - w.rules.largest_blocks) % blocks
        freed_at = max(gone_at - _blocks_time(port, unneeded), w.clock.now)
        tell_port(w, FREED, freed_at, item.port, item.lane, blocks)
    elif lane.pausing and (lane.held == 0 or lane.held + port.resume <= _limit(port, lane)):
        send_pause(w, item.port, item.lane, False)


@step
def give_credit(w: World, item: Item) -> None:
    port = w.ports[item.port]
    tell_port(w, CREDIT, _heard_at(w, port) + w.delays.credit, port.peer, item.lane, item.bytes)


@step
def _heard_at(w: World, port: Port) -> int:
    """Flow control waits only for the frame under way."""
    now = w.clock.now
    ends = port.begun_at if now < port.begun_at else port.free_at
    return max(now, min(ends, now + _blocks_time(port, w.rules.largest_blocks))) + port.delay


@step
def send_pause(w: World, number: int, lane_number: int, pausing: bool) -> None:
    port, lane = w.ports[number], lane_of(w, number, lane_number)
    time = int(_PAUSE_BYTES * port.byte_time)
    # A pause and its end must not pass each other.
    heard_at = max(_heard_at(w, port) + time + w.delays.pause, lane.pausing_at + time)
    refreshes = 0 if pausing else int((heard_at - lane.pausing_at) / (w.rules.refresh_bytes * port.byte_time))
    lane.pausing, lane.pausing_at = pausing, heard_at
    port.pause_frames += 1 + refreshes
    if port.free_at > w.clock.now:
        port.free_at += time
    tell_port(w, PAUSE if pausing else RESUME, heard_at, port.peer, lane_number, 0)


@step
def obey(w: World, item: Item) -> None:
    """Acts on a neighbour's credits, pause or leave to go on."""
    lane = lane_of(w, item.port, item.lane)
    if item.event == CREDIT:
        was_clear = is_clear(w, lane)
        lane.credits += item.bytes
        if was_clear:
            return
    else:
        lane.paused_for += item.at - lane.paused_at if lane.paused else 0
        lane.paused, lane.paused_at = item.event == PAUSE, item.at
        lane.pauses += 1
    if lane.head != NONE and is_clear(w, lane):
        wake(w, item.port, w.clock.now)
