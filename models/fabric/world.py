"""All the engine's state. Times are in picoseconds, buffers in blocks of 64 bytes, and links are indices.

A port is one end of a link, and those of the hosts come first, so a host's number is its port's.
"""

from typing import Annotated, NamedTuple

import numpy as np

from verbena.models.fabric.compiled import NEVER, NONE, Byte, Flag, Index, Long, Real, Table

MAX_HOPS = 8
"""The switches of which a packet brings word."""

DATA, ACK, NAK, CNP, REQUEST = range(5)
"""The kinds of packet. A request is a READ's."""
WRITE, READ, SEND, ATOMIC = range(4)
GO_BACK_N, GO_BACK_0, SELECTIVE = range(3)
BY_DESTINATION, HASHED, SPRAYED, ADAPTIVE = range(4)
"""How a switch chooses among its shortest ways."""


class Item:
    """A packet, or any other event. It is in one list at a time: the agenda's, a queue's or the free one."""

    at: Long
    psn: Long
    """In an ACK or NAK, the next one due. In an event about messages, their number."""
    note: Long
    """Data has its flow's epoch here, and an ACK the PSN that caused it, or else `Flow.covered`."""
    issued: Long
    ready: Long
    """When it is whole, in the buffer that it is in."""
    port: Index
    flow: Index
    bytes: Index
    """Of the frame."""
    event: Byte
    kind: Byte
    lane: Byte
    hops: Byte
    asks: Flag
    marked: Flag
    forward: Flag
    """It goes from its flow's source to its destination."""


class Thread:
    """What follows an item in its list. These lie close together, so that a list can be read ahead."""

    next: Index


class Chain:
    """The ends of a list."""

    head: Index = NONE
    tail: Index = NONE


class Queue:
    """What one input of a switch has for one lane of one output."""

    head: Index = NONE
    tail: Index = NONE
    next: Index = NONE
    passed: Index
    """The times that its turn came while its input was busy."""


class Port:
    peer: Index
    switch: Index = NONE
    place: Index
    """Among its switch's ports."""
    radix: Index
    queues: Long
    """The first of those that lead to it."""
    delay: Long
    byte_time: Real
    free_at: Long
    """When all that it has been given will have left."""
    begun_at: Long
    """When the last of that starts."""
    wake_at: Long = NEVER
    output_free_at: Long
    input_free_at: Long
    """These two are its sides of the crossbar."""
    turn: Real
    """The `Lane.turn` of its last packet."""
    loss: Real
    lose_every: Index
    down: Flag
    muted: Flag
    climbs: Flag
    """What arrives here goes on in the next level of lanes."""
    last_lane: Byte
    held: Index
    blocks: Index
    shared: Index
    resume: Index
    mark_low: Index
    mark_high: Index
    mark_chance: Real
    """For each block above `mark_low`. It is negative if the port marks nothing."""
    packets: Long
    bytes: Long
    lost: Long
    drops: Long
    marks: Long
    pause_frames: Long
    storms: Long
    """The times that its watchdog has acted."""


class Lane:
    """One of a port's, both ways."""

    head: Index = NONE
    tail: Index = NONE
    """At a switch the queues that have packets for it, in turn. At a host its packets."""
    queued: Index
    credits: Index
    paused: Flag
    storming: Flag
    pausing: Flag
    held: Index
    reserved: Index
    alpha: Real
    turn: Real
    """Its bytes so far, over its weight. The lowest goes next."""
    busy: Long
    moved_at: Long
    """When it last sent, or else began to wait."""
    paused_at: Long
    """When that last began or ended."""
    paused_for: Long
    pausing_at: Long
    pauses: Long


class Class:
    """What a lane is at every port."""

    rank: Index
    """A higher one goes first."""
    weight: Real
    lossless: Flag


class Roster:
    """A host's flows that have something to send in a lane."""

    head: Index = NONE
    tail: Index = NONE
    packets: Index
    """Those issued and not yet sent."""
    turn_bytes: Index
    turn_messages: Index


class Host:
    head: Index = NONE
    tail: Index = NONE
    """The packets in its receive pool."""
    switch: Index = NONE
    column: Index
    """Of `World.routes`."""
    last_flow: Index = NONE
    miss_limit: Index
    frozen: Flag
    taking: Flag
    issue_at: Long
    loaded_at: Long
    take_at: Long
    placed_at: Long
    """These four are when each stage is next free."""


class Switch:
    salt: Long
    divisor: Long = 1
    """Destinations so far apart in number take neighbouring ways."""


class Route:
    """A run of `World.exits`. With a `count` of 0 the host is on this switch, and with -1 out of reach."""

    first: Index
    count: Index


class Exit:
    port: Index


class Flow:
    source: Index
    destination: Index
    operation: Byte
    lane: Byte
    retries: Byte
    scatters: Flag
    mtu: Index
    depth: Index
    message_bytes: Long
    packets: Long
    """In a message."""
    count: Long
    start_at: Long
    stop_at: Long
    timeout: Long
    next_start: Index = NONE
    cold_psn: Long = NONE
    """A packet after the first whose page is not fetched ahead."""

    # Messages
    released: Long
    posted: Long
    fetched: Long
    delivered: Long
    answered: Long
    completed: Long
    first_posted_at: Long = NEVER
    first_placed_at: Long = NEVER
    last_placed_at: Long
    finished_at: Long
    stamps: Long
    """The first of its `depth` posting times, which its `samples` latencies follow."""
    samples: Index
    sampled: Index
    stride: Long = 1
    worst: Long
    lead: Long
    on_delivery: Index = NONE
    on_completion: Index = NONE
    started: Flag
    failed: Flag

    # The sender
    listed: Flag
    sleeping: Flag
    timing: Flag
    gone_back: Flag
    tries: Byte
    next: Index = NONE
    psn: Long
    issued: Long
    sent: Long
    acked: Long
    asked: Long
    """These four are each one past the highest PSN that got so far."""
    requested: Long
    covered: Long = NEVER
    """The SENDs for which it knows of receives."""
    probed: Long
    """One past the first packet of the last SEND that was not among them."""
    epoch: Long
    deadline: Long
    data_packets: Long
    resent: Long
    timeouts: Long

    # The receiver
    expected: Long
    furthest: Long
    placed_bytes: Long
    marks: Long
    cnps: Long
    notify_at: Long
    refused: Flag
    notifying: Flag

    # Selective repeat
    slots: Long
    span: Long = NEVER
    """The most packets from the oldest unacknowledged one on. It also limits atomics."""
    flying: Long
    missing: Long
    resend: Long
    log_head: Long
    log_tail: Long
    recover: Long

    # The pacer, and DCQCN
    paced: Flag
    notified: Flag
    raised: Flag
    cut_due: Flag
    credit: Real
    earned_at: Long
    target: Real
    alpha: Real
    alpha_at: Long
    raise_at: Long
    cut_at: Long
    counted_bytes: Long
    timer_stage: Index
    byte_stage: Index
    hypers: Index


class Pace:
    """A flow as a congestion control sees it. It may set the first two."""

    gbps: Real
    window_bytes: Real = np.inf
    line_gbps: Real
    base_rtt_ns: Real
    mtu: Real
    now_ns: Real
    sent_bytes: Real
    acked_bytes: Real


Hops = Annotated[np.ndarray, np.float64, (MAX_HOPS,)]


class Report:
    """What an ACK tells a congestion control. The arrays have an entry for each of `hops` switches."""

    rtt_ns: Real
    bytes: Real
    marked: Flag
    hops: Index
    queue_bytes: Hops
    sent_bytes: Hops
    time_ns: Hops
    gbps: Hops
    port: Hops
    """A number that no other output has."""


class Slot:
    """For selective repeat: a packet as its two ends know it, and an entry of the log of what was issued."""

    logged_psn: Long
    logged_at: Long
    state: Byte
    received: Flag


class Stamp:
    time: Long


class Gate:
    """It opens once more each time that all its `inputs` have passed one more message."""

    first_input: Index
    inputs: Index
    first_target: Index
    targets: Index
    level: Long
    arrived: Index


class Tie:
    """A flow that is a gate's input, or its target."""

    flow: Index
    on_completion: Flag
    needs: Index
    """A target's first message waits only for so many inputs."""


class Delays:
    """The devices' times. Those that wait for host memory include it."""

    beat: Long
    beat_bytes: Index
    crossbar_bytes: Index
    memory: Long
    fetch: Long
    load: Long
    answer: Long
    complete: Long
    deliver: Long
    serve: Long
    operate: Long
    land: Long
    """The same as in `timing.Timing`."""
    issue: Long
    issue_another: Long
    take_write: Long
    take_send: Long
    take_read: Long
    take_atomic: Long
    notify: Long
    react: Long
    staging: Long
    forward: Long
    match: Long
    pause: Long
    credit: Long


class Rules:
    infiniband: Flag
    output_queues: Flag
    """A switch then has no crossbar to wait for, and each lane of an output is first in, first out."""
    recovery: Byte
    paths: Byte
    lanes: Index
    level_lanes: Index
    """Those in one level. Only a dragonfly has more levels than one."""
    cnp_lane: Index
    hosts: Index
    columns: Index
    header_bytes: Index
    """Of a packet with only a BTH."""
    reth_bytes: Index
    aeth_bytes: Index
    pad: Index
    gap_bytes: Index
    """What a frame takes on the wire beyond its own."""
    least_bytes: Index
    largest_blocks: Index
    output_bytes: Index
    tx_blocks: Index
    tx_packets: Index
    ack_every: Index
    refresh_bytes: Long
    reorder: Long
    """A packet is lost once one issued so much later is acknowledged."""
    control: Long
    """The address of a congestion control, or 0."""
    state_bytes: Long
    states: Long
    paces: Long
    reports: Long
    """Those of its tables."""
    spare_items: Index
    looks_ahead: Flag
    """The tables are too large for the processor's cache."""


class Dcqcn:
    enabled: Flag
    periodic_alpha: Flag
    clamp_target: Flag
    fast_recovery_steps: Index
    cnp_interval: Long
    alpha_timer: Long
    cut_interval: Long
    rate_timer: Long
    byte_counter: Long
    g: Real
    initial_alpha: Real
    cut_share: Real
    additive_gbps: Real
    hyper_gbps: Real
    min_gbps: Real
    burst_bytes: Real


class Clock:
    now: Long
    slot: Long
    head: Index = NONE
    tail: Index = NONE
    """The slot's events that are for a later lap."""
    pending: Index
    free: Index = NONE
    free_items: Index
    random: Long
    moved_at: Long
    """When a packet last left any port."""
    events: Long
    ended: Long
    """Flows."""
    futile: Long
    """The data packets since any flow got further than ever."""
    faulty: Index = NONE
    """The flow for which the congestion control went wrong."""


class World(NamedTuple):
    clock: Clock
    rules: Rules
    delays: Delays
    dcqcn: Dcqcn
    wheel: Table[Chain]
    items: Table[Item]
    threads: Table[Thread]
    reports: Table[Report]
    ports: Table[Port]
    lanes: Table[Lane]
    classes: Table[Class]
    queues: Table[Queue]
    switches: Table[Switch]
    routes: Table[Route]
    exits: Table[Exit]
    hosts: Table[Host]
    rosters: Table[Roster]
    flows: Table[Flow]
    paces: Table[Pace]
    slots: Table[Slot]
    stamps: Table[Stamp]
    gates: Table[Gate]
    ties: Table[Tie]
