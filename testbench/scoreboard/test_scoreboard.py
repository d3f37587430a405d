"""The scoreboard must object when it is told anything but what a correct RTL did."""

import pytest

from verbena.models.spec.opcodes import Operation
from verbena.models.spec.registers import COUNTER, STATUS
from verbena.models.spec.rings import CQE
from verbena.models.spec.trace import TRACE_EVENTS
from verbena.models.wire import decode
from verbena.testbench.hca import rig as rigs
from verbena.testbench.scoreboard import MismatchError, Scoreboard

EVENTS = {event.name: (event, 64 * number) for number, event in enumerate(TRACE_EVENTS)}
OBSERVATIONS = ("register_write", "register_read", "frame_in", "dma_write", "dma_read", "trace", "frame_out")


def scenario(rig):
    """The RTL requests and responds, with each operation."""
    a, b = rig.pair(path_mtu=256, psn=100)
    a.receive(600, at=5000)
    rig.tb.run(1000)
    a.write(300, at=1, to=2)
    a.succeed()
    a.read(300, at=1000)
    a.succeed()
    b.send(100)
    b.succeed()
    a.succeed()
    b.read(300, at=2000)
    b.succeed()
    b.write(40, to=3000)
    b.succeed()


def run(monkeypatch, lie):
    """`lie` takes an observation's name and details, and gives a list to report instead, or None. Once."""
    told = []

    def relay(name):
        def observe(self, cycle, *details):
            instead = None if told else lie(name, *details)
            told.extend([] if instead is None else [name])
            for other, *changed in [(name, *details)] if instead is None else instead:
                getattr(Scoreboard, other)(self, cycle, *changed)

        return observe

    monkeypatch.setattr(
        rigs, "Scoreboard", type("Misled", (Scoreboard,), {n: relay(n) for n in OBSERVATIONS})
    )
    with rigs.rigged("rtl", "roce10", rtl="a") as rig:
        scenario(rig)


def packet_with(operation, **fields):
    def lie(name, *details):
        if name == "frame_out" and (packet := decode(details[0])).bth.opcode == operation:
            changed = {key: value(packet) if callable(value) else value for key, value in fields.items()}
            return [(name, packet.replace(**changed).encode(), False)]
        return None

    return lie


def flipped(data):
    return bytes([data[0] ^ 1]) + data[1:]


def write_of(length, change):
    """`change` turns the address and data of a DMA write into a list of them."""

    def lie(name, *details):
        if name == "dma_write" and len(details[1]) == length:
            return [(name, *write, True) for write in change(*details[:2])]
        return None

    return lie


def word_of(kind, **fields):
    event, shift = EVENTS[kind]
    return event.encode(valid=1, **fields) << shift


def event_with(kind, change, **having):
    """`change` turns the fields of an event into a list of trace words."""
    event, shift = EVENTS[kind]

    def lie(name, *details):
        fields = event.decode(details[0] >> shift) if name == "trace" else {}
        if fields.pop("valid", 0) and having.items() <= fields.items():
            rest = details[0] & ~((1 << event.bits) - 1 << shift)
            return [(name, word) for word in (rest, *change(fields))]
        return None

    return lie


def altered(kind, having=None, **changes):
    return event_with(kind, lambda fields: [word_of(kind, **fields | changes)], **having or {})


def after_issue(kind, **extra):
    def change(fields):
        return [word_of("issue", **fields), word_of(kind, slot=fields["slot"], **extra)]

    return event_with("issue", change, reply=0)


def register_with(address, change):
    def lie(name, *details):
        if name == "register_read" and details[0] == address and change(details[1]) != details[1]:
            return [(name, address, change(details[1]))]
        return None

    return lie


def cqe_with(**fields):
    return write_of(CQE.size, lambda address, data: [(address, CQE.pack(**CQE.unpack(data) | fields))])


def other_payload(packet):
    return flipped(packet.payload)


LIES = {
    "a header field": (packet_with(Operation.WRITE_FIRST, dma_len=301), "dma_len: expected 0x12c, got 0x12d"),
    "a request's payload": (packet_with(Operation.WRITE_LAST, payload=other_payload), "payload from byte 0"),
    "READ data": (packet_with(Operation.READ_RESPONSE_LAST, payload=other_payload), "payload from byte 0"),
    "an MSN": (packet_with(Operation.ACKNOWLEDGE, msn=9), "aeth_msn: expected 0x1, got 0x9"),
    "an ACK ahead": (packet_with(Operation.ACKNOWLEDGE, psn=101), "bth_psn: expected 0x64, got 0x65"),
    "a CQE": (cqe_with(byte_len=7), "byte_len: expected 0x12c, got 0x7"),
    "a lost CQE": (write_of(CQE.size, lambda *_: []), "rest without a CQE"),
    "a memory byte": (write_of(40, lambda at, data: [(at, flipped(data))]), "DMA write .* differs"),
    "a byte too many": (write_of(40, lambda at, data: [(at, data + b"x")]), "that the model leaves alone"),
    "a write made twice": (write_of(40, lambda *write: [write, write]), "that the model leaves alone"),
    "an ACK before its data": (
        write_of(40, lambda at, data: [(at, data[:-1])]),
        "before its data has landed",
    ),
    "a CQE before its data": (write_of(44, lambda *_: []), "READ 1 completes before its data"),
    "a dropped frame": (altered("frame", committed=0), "a good frame is dropped"),
    "a wrong lane": (altered("frame", lane=1), "committed to lane 1"),
    "a dropped packet": (altered("lookup", passed=0), "dropped at lookup"),
    "an ignored request": (altered("request", ignored=1), "ignored although"),
    "an ignored response": (altered("response", ignored=1), "ignored although"),
    "a needless RNR": (altered("request", starved=1), "although a receive has been posted"),
    "a skipped PSN": (altered("issue", discarded=1), "a frame is sent that was not issued|the next is 0x64"),
    "a needless flush": (altered("retire", flushed=1), "flushed outside the error state"),
    "an early timer": (after_issue("timer"), "a timer of 20480 cycles fires after"),
    "a needless rewind": (after_issue("rewind", psn=100), "with 0 retries asked for"),
    "an early completion": (after_issue("retire"), "before it is acknowledged"),
    "a needless failure": (after_issue("failure"), "for no reason"),
    "a counter": (register_with(COUNTER.offset, lambda value: value + 1), "rx_mac_error reads wrongly"),
    "a QP's state": (
        register_with(STATUS.offset, lambda value: value & ~0x200),
        "state: expected 0x2, got 0x0",
    ),
}


def test_the_truth_passes(monkeypatch):
    run(monkeypatch, lambda *_: None)


@pytest.mark.parametrize("name", LIES)
def test_a_lie_is_caught(monkeypatch, name):
    lie, complaint = LIES[name]
    with pytest.raises(MismatchError, match=rf"(?s)node a, cycle \d+: .*({complaint})"):
        run(monkeypatch, lie)
