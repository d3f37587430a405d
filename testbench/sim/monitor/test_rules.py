"""Each rule fires where it should, and stays quiet at the lawful traffic that looks most like it."""

import pytest

from verbena.models.spec.opcodes import Operation as Op
from verbena.models.wire import Framing
from verbena.sim.monitor import RULES, Monitor
from verbena.testbench.sim.monitor.stories import (
    FULL,
    MTU,
    REFUSED,
    RNR_10_US,
    SEQUENCE,
    UC,
    ack,
    broken,
    data,
    heard,
    packet,
    play,
    read,
    result,
    rx,
    send,
    tx,
)

LIVE = [send(0), ack(0, 1)]
"""A QP that has shown that it exists, and that it expects PSN 1."""
OTHER = {"dest_qp": 0x99}
BAD = {"bad": True}
ONLY = tx(Op.SEND_ONLY, 0, payload=b"abc")
LONG_READ = tx(Op.READ_REQUEST, 0, va=0x1000, dma_len=3 * MTU)
FIRST = tx(Op.WRITE_FIRST, 0, payload=FULL, dma_len=2 * MTU + 1)


def later(step, time_ns):
    return *step[:2], {"time_ns": time_ns}


GUILTY = {
    "malformed": [[tx(Op.SEND_ONLY, 0, udp_length=28)], [(True, ONLY[1].encode()[:-1], {})]],
    "ip-checksum": [[tx(Op.SEND_ONLY, 0, ipv4_checksum=1)]],
    "icrc": [[tx(Op.SEND_ONLY, 0, icrc=1)]],
    "reserved": [[tx(0x18, 0)], [tx(Op.SEND_ONLY, 0, tver=1)], [*LIVE, send(1), ack(1, 1, 0x65)]],
    "length": [
        [tx(Op.SEND_FIRST, 0, payload=bytes(255))],
        [tx(Op.SEND_FIRST, 0, payload=FULL), tx(Op.SEND_LAST, 1)],
        [tx(Op.SEND_ONLY, 0, payload=bytes(4100))],
        [tx(Op.WRITE_ONLY, 0, payload=b"abc", dma_len=3, pad=0)],
        [tx(Op.READ_REQUEST, 0, dma_len=2**31 + 1)],
        [send(0), ack(0, 1, payload=b"more")],
    ],
    "mtu": [
        [tx(Op.SEND_FIRST, 0, payload=FULL), tx(Op.SEND_MIDDLE, 1, payload=2 * FULL)],
        [tx(Op.SEND_ONLY, 0, payload=FULL + b"x"), tx(Op.SEND_FIRST, 1, payload=FULL)],
    ],
    "psn-order": [
        [ONLY, tx(Op.SEND_ONLY, 2)],
        [ONLY, tx(Op.SEND_ONLY, -1)],
        [LONG_READ, tx(Op.SEND_ONLY, 4)],
        [tx(UC | Op.SEND_FIRST, 0, payload=FULL), tx(UC | Op.SEND_LAST, 2, payload=b"x")],
    ],
    "opcode-sequence": [
        [tx(Op.SEND_MIDDLE, 0, payload=FULL)],
        [FIRST, tx(Op.SEND_MIDDLE, 1, payload=FULL)],
        [FIRST, tx(Op.SEND_ONLY, 1)],
    ],
    "write-length": [
        [FIRST, tx(Op.WRITE_LAST, 1, payload=FULL)],
        [FIRST, tx(Op.WRITE_MIDDLE, 1, payload=FULL), tx(Op.WRITE_MIDDLE, 2, payload=FULL)],
    ],
    "resend-header": [
        [ONLY, tx(Op.SEND_ONLY, 0, payload=b"ab")],
        [FIRST, tx(Op.WRITE_FIRST, 0, payload=FULL, dma_len=2 * MTU + 1, va=8)],
        [LONG_READ, tx(Op.SEND_ONLY, 3), tx(Op.READ_REQUEST, 1, va=0x1000, dma_len=2 * MTU)],
    ],
    "resend-data": [[ONLY, tx(Op.SEND_ONLY, 0, payload=b"abd")]],
    "rnr-wait": [[ONLY, heard(0, RNR_10_US), ONLY]],
    "ack-unreceived": [
        [ack(0, 1)],
        [send(0), ack(1, 1)],
        [send(0), ack(1, 0), send(1), ack(2, 0)],
        [*LIVE, send(2), ack(2, 2)],
        [*LIVE, send(1, **OTHER), ack(1, 1)],
        [*LIVE, send(3), ack(2, 1, SEQUENCE)],
        [*LIVE, ack(1, 1, RNR_10_US)],
        [*LIVE, ack(5, 1, REFUSED)],
        [*LIVE, data("ONLY", 1)],
        [rx(Op.SEND_FIRST, 0, payload=FULL), rx(Op.SEND_LAST, 2, payload=b"x"), ack(2, 1)],
        [rx(UC | Op.SEND_ONLY, 0), ack(0, 1)],
    ],
    "ack-corrupt": [
        [send(0, icrc=1), ack(0, 1)],
        [*LIVE, send(1, options=BAD), ack(1, 2)],
        [*LIVE, send(1, icrc=1), send(2), ack(2, 3)],
    ],
    "ack-invalid": [
        [*LIVE, rx(Op.SEND_LAST, 1, payload=b"x"), ack(1, 2)],
        [*LIVE, rx(0x18, 1), ack(1, 1)],
        [*LIVE, rx(Op.FETCH_ADD, 1, va=4), result(1, 0, msn=2)],
    ],
    "msn": [[*LIVE, send(1), ack(1, 0)], [*LIVE, send(0), ack(0, 2)]],
    "nak-psn": [[*LIVE, ack(1, 1, SEQUENCE)], [*LIVE, send(2), ack(0, 1, SEQUENCE)]],
    "nak-repeated": [[*LIVE, send(2), ack(1, 1, SEQUENCE), send(3), ack(1, 1, SEQUENCE)]],
    "response-kind": [[send(0), data("ONLY", 0)], [read(0, 8), result(0, 0)]],
    "response-skipped": [
        [*LIVE, read(1, 4), send(2), ack(2, 3), send(3), ack(3, 4)],
        [read(0, 3 * MTU), data("FIRST", 0), data("LAST", 2)],
    ],
    "read-response": [
        [read(0, 5), data("ONLY", 0, 8)],
        [read(0, 2 * MTU), data("FIRST", 0), data("MIDDLE", 1)],
        [read(0, 2 * MTU), data("MIDDLE", 0)],
    ],
    "atomic-replay": [[rx(Op.FETCH_ADD, 0), result(0, 7), rx(Op.FETCH_ADD, 0), result(0, 8)]],
}

OWING = [
    [*LIVE, send(1)],
    [*LIVE, send(1, ack_req=0), read(2, 4)],
    [*LIVE, send(0)],
    [*LIVE, send(2)],
    [*LIVE, send(1), ack(1, 1, RNR_10_US), send(1)],
    [read(0, 2 * MTU), data("FIRST", 0)],
]

INNOCENT = {
    "the PSN wraps": [
        *(tx(Op.SEND_ONLY, -1), tx(Op.SEND_ONLY, 0), tx(Op.SEND_ONLY, -1)),
        *(send(-1), ack(-1, 1), send(0), ack(0, 2)),
    ],
    "a READ takes the PSNs of any MTU": [LONG_READ, tx(Op.SEND_ONLY, 2)],
    "a READ asks again for its tail": [
        *(LONG_READ, tx(Op.READ_REQUEST, 1, va=0x1000 + MTU, dma_len=2 * MTU), tx(Op.SEND_ONLY, 3)),
    ],
    "a UC message is given up": [tx(UC | Op.SEND_FIRST, 0, payload=FULL), tx(UC | Op.SEND_ONLY, 9)],
    "a vendor's opcode": [tx(0xC0, 0)],
    "a frame marked bad took a PSN": [ONLY, tx(Op.SEND_ONLY, 1, BAD, icrc=1), tx(Op.SEND_ONLY, 2)],
    "a frame marked bad was READ data": [
        *(read(0, 3 * MTU), data("FIRST", 0), data("MIDDLE", 1, options=BAD), data("LAST", 2)),
    ],
    "an acknowledged buffer is reused": [ONLY, heard(0), tx(Op.SEND_ONLY, 0, payload=b"abd")],
    "the RNR time has passed": [ONLY, heard(0, RNR_10_US), later(ONLY, 10_100)],
    "an ACK timeout crossed the RNR NAK": [ONLY, later(heard(0, RNR_10_US), 8150), later(ONLY, 8200)],
    "a sequence NAK came before the RNR NAK": [ONLY, heard(0, SEQUENCE), heard(0, RNR_10_US), ONLY],
    "credits are given unasked": [ack(-1, 0, 4), *LIVE],
    "the first request is a duplicate": [send(-9), ack(-1, 0), send(-5), ack(-1, 0), *LIVE],
    "the first request is lost": [send(1), ack(0, 0, SEQUENCE), *LIVE, send(1), ack(1, 2)],
    "ACKs are merged": [*LIVE, send(1), send(2), send(3), ack(3, 4)],
    "the design dropped a packet": [*LIVE, send(1), send(2), ack(1, 1, SEQUENCE)],
    "a gap opens again": [
        *(*LIVE, send(2), ack(1, 1, SEQUENCE), send(1), ack(1, 1, RNR_10_US), send(2), ack(1, 1, SEQUENCE)),
    ],
    "a damaged packet is sent again": [*LIVE, send(1, icrc=1), send(1), ack(1, 2)],
    "a wrong IP checksum may be overlooked": [*LIVE, send(1, ipv4_checksum=1), ack(1, 2)],
    "two QPs have the same PSNs": [
        *(send(0), send(0, **OTHER), ack(0, 1, dest_qp=7), ack(0, 1)),
        *(read(1, 4, **OTHER), send(1), ack(1, 2), data("ONLY", 1, 4, msn=2, dest_qp=7)),
    ],
    "a duplicate READ cancels responses": [
        *(read(0, 2 * MTU), send(2), data("FIRST", 0), read(0, 4), data("ONLY", 0, 4), ack(2, 2)),
    ],
    "a QP that fails sends its last ACKs": [
        *LIVE,
        read(1, 4),
        send(2),
        send(3),
        ack(2, 3),
        ack(3, 4),
        send(4),
    ],
    "Linux resumes a READ with Last": [
        *(read(0, 2 * MTU), data("FIRST", 0), data("LAST", 1), read(1, MTU, va=MTU), data("LAST", 1)),
    ],
    "an atomic is replayed with its old MSN": [
        *(rx(Op.FETCH_ADD, 0), result(0, 7), send(1), ack(1, 2), rx(Op.FETCH_ADD, 0), result(0, 7)),
    ],
    "nothing is owed for a damaged packet": [*LIVE, send(1, icrc=1)],
    "nor for another partition": [*LIVE, send(1, pkey=0x8001)],
    "nor for another MAC address": [*LIVE, send(1, eth_dst=5)],
    "nor by a QP that may not exist": [*LIVE, send(1, **OTHER)],
    "nor without AckReq": [*LIVE, send(1, ack_req=0)],
    "nor after a refusal": [*LIVE, send(1), ack(1, 1, REFUSED), send(1)],
    "nor by a QP that was refused": [*LIVE, ONLY, heard(0, REFUSED), send(1)],
    "nor beyond a gap that was told": [*LIVE, send(2), ack(1, 1, SEQUENCE), send(3)],
}

ELSEWHERE = {"fcs", "unknown-bits", "unfinished-frame"}
"""In test_monitor.py and attached.py."""


@pytest.mark.parametrize(
    ("rule", "steps"),
    [pytest.param(rule, each, id=f"{rule}-{n}") for rule in GUILTY for n, each in enumerate(GUILTY[rule])],
)
def test_the_last_packet_breaks_its_rule_and_no_other(rule, steps):
    monitor = play(Monitor(collect=True), steps[:-1])
    assert not monitor.violations
    play(monitor, steps[-1:], len(steps) - 1)
    assert [violation.rule for violation in monitor.violations] == [rule]


@pytest.mark.parametrize("steps", OWING)
def test_a_debt_is_found_at_the_end(steps):
    assert broken(steps) == ["unanswered"]


@pytest.mark.parametrize("story", INNOCENT)
def test_lawful_traffic_raises_no_alarm(story):
    assert broken(INNOCENT[story]) == []


def test_infiniband_has_a_vcrc_and_a_port_may_answer_from_another_lid():
    local = {"framing": Framing.IB_LOCAL}
    assert broken([send(0, **local, dlid=3), ack(0, 1, **local)], link="infiniband") == []
    assert broken([tx(Op.SEND_ONLY, 0, **local, vcrc=1)], link="infiniband") == ["vcrc"]
    assert broken([send(0, **local, vcrc=1), ack(0, 1, **local)], link="infiniband") == ["ack-corrupt"]


def test_a_known_ack_timeout_shows_a_wait_that_is_only_too_short():
    steps = [ONLY, heard(0, RNR_10_US), later(ONLY, 9000)]
    assert (broken(steps), broken(steps, ack_timeout_ns=1e6)) == ([], ["rnr-wait"])


def test_the_bench_may_send_anything():
    frames = [b"", bytes(3), packet(False, 0x18, 0, tver=3).encode(), ONLY[1].encode()[:50], bytes(70_000)]
    assert broken([(False, frame, {}) for frame in frames] + [heard(9), heard(9, 0x7F)]) == []


def test_every_rule_has_a_test():
    assert {*GUILTY, "unanswered", "vcrc", *ELSEWHERE} == set(RULES)
