"""The bench must notice each kind of fault. A wire that forges good packets stands in for a faulty HCA."""

from dataclasses import replace

import pytest

from verbena.models.spec import registers
from verbena.models.spec.codes import QpType, WrOpcode
from verbena.models.spec.opcodes import Operation
from verbena.sim import verbs
from verbena.testbench.hca.case import BUILDS
from verbena.testbench.hca.rig import rigged
from verbena.testbench.traffic import Bench, Recipe, check_capacity

RC, UC, UD = QpType.RC, QpType.UC, QpType.UD
SEND, WRITE, READ = WrOpcode.SEND, WrOpcode.RDMA_WRITE, WrOpcode.RDMA_READ
ADD = WrOpcode.ATOMIC_FETCH_AND_ADD
NOT_THE_NEXT = "is due|in its receive|LOC_LEN_ERR"
"""How a receive that gets the wrong message shows, by their lengths."""


def run(service, opcode, fault, build="roce10"):
    """Messages of one packet and one kind. `fault` is given the wire and a choice of one packet on it."""
    calm = dict.fromkeys(("shared", "loopback", "late", "pauses", "remakes"), 0)
    kind = {"services": {service: 1}, "operations": {opcode: 1}, "mtus": [4096], "largest": 900}
    with rigged("model", BUILDS[build], rtl="", seed=1) as rig:
        bench = Bench(rig, Recipe(connections=1, messages=60, window=8, **kind, **calm))
        fault(rig.wire, {"sender": rig.a, "skip": 5})
        bench.run()


def forge(change, where=lambda packet: len(packet.payload) > 8):
    return lambda wire, choice: wire.rewrite(change, where, **choice)


def flip(packet):
    return packet.replace(payload=packet.payload[:-1] + bytes([packet.payload[-1] ^ 1]))


@pytest.mark.parametrize(
    ("service", "opcode", "complaint"),
    [
        (RC, SEND, "in its receive, 1 of"),
        (RC, WRITE, "at its target, 1 of"),
        (RC, READ, "in its own buffer, 1 of"),
        (UC, SEND, "was not sent"),
        (UC, WRITE, "bytes that are not its own"),
        (UD, SEND, "was not sent"),
    ],
)
def test_a_wrong_byte(service, opcode, complaint):
    run(service, opcode, forge(lambda packet: packet))
    with pytest.raises(AssertionError, match=complaint):
        run(service, opcode, forge(flip))


def test_a_byte_beyond_a_buffer():
    def longer(packet):
        return packet.replace(payload=packet.payload + b"xy", dma_len=len(packet.payload) + 2)

    with pytest.raises(AssertionError, match="guard bytes"):
        run(RC, WRITE, forge(longer))


@pytest.mark.parametrize(("opcode", "complaint"), [(SEND, NOT_THE_NEXT), (WRITE, "at its target")])
def test_a_message_that_is_acknowledged_but_lost(opcode, complaint):
    def hollow(packet):
        return packet.replace(opcode=Operation.WRITE_ONLY, payload=b"", dma_len=0)

    with pytest.raises(AssertionError, match=complaint):
        run(RC, opcode, forge(hollow))


@pytest.mark.parametrize("service", [UC, UD])
def test_an_unreliable_message_that_is_lost_with_no_cause(service):
    with pytest.raises(AssertionError, match="1 messages are lost"):
        run(service, SEND, lambda wire, choice: wire.drop(**choice))


@pytest.mark.parametrize(
    ("opcode", "complaint"), [(SEND, NOT_THE_NEXT), (WRITE, "rx_write_requests is 61, and not 60")]
)
def test_a_message_that_is_carried_out_twice(opcode, complaint, monkeypatch):
    post_send, repeats = verbs.QP.post_send, [1]

    def stutter(qp, requests):
        quiet = requests[0].send_flags & verbs.SendFlags.INLINE
        extra = [replace(requests[0], send_flags=quiet)] if repeats and repeats.pop() else []
        post_send(qp, extra + requests)

    monkeypatch.setattr(verbs.QP, "post_send", stutter)
    with pytest.raises(AssertionError, match=complaint):
        run(RC, opcode, lambda wire, choice: None)


@pytest.mark.parametrize("service", [UC, UD])
def test_an_unreliable_message_that_is_repeated_with_no_cause(service):
    with pytest.raises(AssertionError, match="arrives twice"):
        run(service, SEND, lambda wire, choice: wire.duplicate(**choice))


@pytest.mark.parametrize("field", ["lrh_slid", "lrh_sl"])
def test_a_datagram_that_is_announced_with_another_lid_or_sl(field):
    with pytest.raises(AssertionError, match="has WC"):
        run(UD, SEND, forge(lambda packet: packet.replace(**{field: packet.fields()[field] ^ 1})), "ib10")


def test_a_packet_that_an_infiniband_port_drops_on_a_sound_wire():
    with pytest.raises(AssertionError, match="port_rcv_errors is 1"):
        run(RC, SEND, lambda wire, choice: wire.corrupt(**choice), "ib10")


def test_an_atomic_that_is_carried_out_twice():
    def doubled(packet):
        return packet.replace(swap_add=2 * packet.atomic_eth.swap_add % (1 << 64))

    with pytest.raises(AssertionError, match=r"atomics|in its own buffer"):
        run(RC, ADD, forge(doubled, lambda packet: packet.bth.opcode == Operation.FETCH_ADD))


def test_room_that_is_missing_from_a_transmit_buffer():
    with rigged("rtl", BUILDS["roce10"], rtl="ab", watched=False) as rig:
        squatter, _ = rig.pair(lane=0)
        rig.a.driver.write(registers.LANE_PAUSE, lanes=1)
        squatter.write(2048)
        with pytest.raises(AssertionError, match="lane 0 buffers"):
            check_capacity(rig)
