"""Single sentences of the transport's rules that no larger case reaches."""

from verbena.models.spec.codes import Access, QpState, QpType, WcOpcode
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.wire import Header, Packet
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.credits import post_sends, sends
from verbena.testbench.hca.cases.services import datagram
from verbena.testbench.hca.cases.support import counting, refusal, respond, state, stock
from verbena.testbench.hca.cases.ud import delivers


def with_reserved_bits(packet):
    """All of them are set, in the BTH and the headers behind it."""
    headers = dict(packet.headers)
    for name in list(headers)[list(headers).index("bth") :]:
        record = headers[name].record
        named = record.encode(**{field.name: field.mask for field in record})
        headers[name] = Header(record, headers[name].word | (1 << 8 * record.size) - 1 & ~named)
    assert headers != packet.headers
    return Packet(headers, packet.payload)


@case(presets=NARROW)
def reserved_bits_of_the_bth_and_the_deth_are_ignored(rig):
    end, peer = rig.raw()
    peer.wire.send(with_reserved_bits(peer.writing(0, b"data")))
    peer.hears("ACK 0")
    end.holds((0, b"data"))

    end.write(4)
    peer.hears("WRITE_ONLY 0")
    peer.wire.send(with_reserved_bits(peer.packet(Op.ACKNOWLEDGE, 0)))
    end.succeed()

    _, peer = rig.raw(qp_type=QpType.UD)
    delivers(peer, with_reserved_bits(datagram(peer, b"data")))


@case(presets=NARROW)
def a_duplicate_read_that_the_qp_no_longer_allows_is_dropped(rig):
    end, peer = rig.raw()
    peer.read(0, 4)
    peer.hears("READ_RESPONSE_ONLY 0")
    end.qp.modify(QpState.RTS, qp_access_flags=Access.REMOTE_WRITE)
    with counting(rig.a, duplicate_request=1, resp_invalid_request=0):
        peer.read(0, 4)
        peer.hears_nothing()
    assert state(end) is QpState.RTS


@case(presets=NARROW)
def a_write_uses_up_its_receive_without_reading_it(rig):
    end, peer = rig.raw()
    stock(end)
    end.qp.rq.dma.fail()
    with counting(rig.a, dma_error=0):
        peer.send(Op.WRITE_ONLY_IMM, 0, payload=b"data", imm=7, ack_req=1, **peer.reth(4))
        peer.hears("ACK 0")
        (wc,) = end.succeed()
    assert (wc.opcode, wc.imm_data) == (WcOpcode.RECV_RDMA_WITH_IMM, 7)
    end.holds((0, b"data"))


@case(presets=NARROW)
def a_request_is_counted_before_its_memory_is_checked(rig):
    end, peer = rig.raw()
    with refusal(rig, peer, Nak.REMOTE_ACCESS), counting(rig.a, rx_write_requests=1):
        peer.write(0, b"data", rkey=end.mr.rkey ^ 1 << 31)
        peer.hears("NAK REMOTE_ACCESS 0")


@case(presets=NARROW)
def an_ack_that_jumps_over_a_read_still_gives_its_credits(rig):
    end, peer = rig.raw()
    end.read(4)
    peer.hears("READ_REQUEST 0")
    peer.ack(0, 2)
    peer.hears("READ_REQUEST 0")
    respond(peer, 0, b"data")
    end.succeed()
    post_sends(end, 6)
    peer.hears_only(*sends(1, 3))
