"""Makes a flow's packets, and knows their sizes."""

from verbena.models.fabric.agenda import append, new_item, wake
from verbena.models.fabric.compiled import step
from verbena.models.fabric.links import lane_of
from verbena.models.fabric.world import ACK, ATOMIC, DATA, READ, REQUEST, WRITE, Flow, World
from verbena.models.spec.headers import ATOMIC_ACK_ETH, ATOMIC_ETH

CNP_BYTES = 16
_ATOMIC_BYTES, _RESULT_BYTES = ATOMIC_ETH.size, ATOMIC_ACK_ETH.size


@step
def payload_bytes(flow: Flow, psn: int) -> int:
    return min(flow.message_bytes - psn % flow.packets * flow.mtu, flow.mtu)


@step
def bytes_before(flow: Flow, psn: int) -> int:
    return psn // flow.packets * flow.message_bytes + psn % flow.packets * flow.mtu


@step
def frame_bytes(w: World, flow: Flow, kind: int, psn: int) -> int:
    rules, nth = w.rules, psn % flow.packets
    if kind == REQUEST:
        return rules.header_bytes + rules.reth_bytes
    if kind != DATA:
        result = _RESULT_BYTES if kind == ACK and flow.operation == ATOMIC else 0
        return rules.header_bytes + rules.aeth_bytes + result
    if flow.operation == ATOMIC:
        return rules.header_bytes + _ATOMIC_BYTES
    size = rules.header_bytes + (payload_bytes(flow, psn) + rules.pad - 1) // rules.pad * rules.pad
    if flow.operation == WRITE and nth == 0:
        size += rules.reth_bytes
    if flow.operation == READ and (nth == 0 or nth == flow.packets - 1):
        size += rules.aeth_bytes
    return size


@step
def new_packet(w: World, number: int, kind: int, psn: int) -> int:
    index, flow = new_item(w), w.flows[number]
    item = w.items[index]
    item.flow, item.kind, item.psn, item.lane, item.note = number, kind, psn, flow.lane, flow.epoch
    item.bytes, item.forward, item.issued = frame_bytes(w, flow, kind, psn), kind == DATA, w.clock.now
    item.hops, item.asks, item.marked = 0, False, False
    return index


@step
def enqueue(w: World, host: int, index: int, ready: int) -> None:
    """Puts a packet in its lane's transmit buffer."""
    w.items[index].ready = ready
    append(lane_of(w, host, w.items[index].lane), w.threads, index)
    wake(w, host, max(ready, w.ports[host].free_at))
