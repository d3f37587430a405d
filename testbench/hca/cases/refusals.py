"""Requests that the responder refuses: the NAK, the receive's status, and memory left alone."""

from verbena.models.spec.codes import Access, WcStatus
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.support import FLUSHED, MTU, counting, raw_bystander, refusal, row

SIZE = 2048
PSN = 50


def victim(rig, **attrs):
    return rig.raw(size=SIZE, psn=PSN, **{"path_mtu": MTU} | attrs)


def refuses(rig, peer, nak, packet, status=FLUSHED, placed=()):
    """Sends a bad request and good ones behind it. The QP must have one receive, which ends with `status`.

    `placed` is what may reach memory all the same, as for `End.holds`.
    """
    psn = packet.bth.psn
    errors = {"resp_cqe_error": int(status != FLUSHED), "resp_cqe_flush_error": int(status == FLUSHED)}
    with refusal(rig, peer, nak), counting(rig.a, **errors):
        peer.wire.send(packet)
        peer.write(psn, b"too late", at=1500)
        peer.write(psn + 1, b"too late", at=1500)
        assert peer.hears(f"NAK {nak.name} {psn}")[0].aeth.msn == 0
        assert peer.end.statuses() == [status]
    peer.end.holds(*placed)


def invalid(rig, rows, **attrs):
    """In each row, all packets but the last are good. One is (opcode, payload bytes[, DMA length])."""
    with raw_bystander(rig):
        for name, shapes in rows.items():
            end, peer = victim(rig, **attrs)
            end.receive()
            packets = []
            for psn, (opcode, size, *dma_len) in enumerate(shapes, PSN):
                # The good packets write what is there already.
                payload = rig.noise(size) if psn == PSN + len(shapes) - 1 else end.data[:size]
                packets.append(
                    peer.packet(opcode, psn, payload=payload, **peer.reth(*dma_len) if dma_len else {})
                )
            for packet in packets[:-1]:
                peer.wire.send(packet)
            with row(name):
                refuses(rig, peer, Nak.INVALID_REQUEST, packets[-1])


@case
def other_operations_are_invalid_requests(rig):
    rows = {
        "FLUSH": [(Op.FLUSH, 0, 8)],
        "ATOMIC WRITE": [(Op.ATOMIC_WRITE, 8, 8)],
        "RESYNC": [(Op.RESYNC, 0)],
        "a reserved opcode": [(0x1F, 8)],
    }
    invalid(rig, rows)


@case(presets=NARROW)
def an_opcode_out_of_sequence_is_an_invalid_request(rig):
    send, write = (Op.SEND_FIRST, MTU), (Op.WRITE_FIRST, MTU, 3 * MTU)
    rows = {
        "SEND Middle first": [(Op.SEND_MIDDLE, MTU)],
        "WRITE Last first": [(Op.WRITE_LAST, 4)],
        "First twice": [write, write],
        "Only after First": [send, (Op.SEND_ONLY, 4)],
        "a SEND continued as a WRITE": [send, (Op.WRITE_MIDDLE, MTU)],
        "a WRITE continued as a SEND": [write, (Op.SEND_LAST, 4)],
        "a READ inside a WRITE": [write, (Op.READ_REQUEST, 0, 4)],
        "an atomic inside a SEND": [send, (Op.FETCH_ADD, 0)],
        "SEND Last with invalidate first": [(Op.SEND_LAST_INVALIDATE, 4)],
        "SEND Only with invalidate after First": [send, (Op.SEND_ONLY_INVALIDATE, 4)],
    }
    invalid(rig, rows)


@case
def a_wrong_length_is_an_invalid_request(rig):
    rows = {
        "First short": [(Op.SEND_FIRST, MTU - 1)],
        "First long": [(Op.WRITE_FIRST, MTU + 4, 3 * MTU)],
        "Middle short": [(Op.SEND_FIRST, MTU), (Op.SEND_MIDDLE, MTU - 4)],
        "Last empty": [(Op.SEND_FIRST, MTU), (Op.SEND_LAST, 0)],
        "Last long": [(Op.SEND_FIRST, MTU), (Op.SEND_LAST, MTU + 1)],
        "Only long": [(Op.WRITE_ONLY, MTU + 1, MTU + 1)],
        "a READ with a payload": [(Op.READ_REQUEST, 4, 4)],
        "an atomic with a payload": [(Op.COMPARE_SWAP, 8)],
    }
    invalid(rig, rows)


@case(presets=NARROW)
def a_write_must_agree_with_its_dma_length(rig):
    rows = {
        "Only below it": [(Op.WRITE_ONLY, 8, 9)],
        "Only above it": [(Op.WRITE_ONLY, 8, 7)],
        "Only above 0": [(Op.WRITE_ONLY, 8, 0)],
        "Only far below it": [(Op.WRITE_ONLY, 8, (1 << 16) + 8)],
        "First uses it up": [(Op.WRITE_FIRST, MTU, MTU)],
        "Middle overruns it": [(Op.WRITE_FIRST, MTU, MTU + 9), (Op.WRITE_MIDDLE, MTU)],
        "Last falls short": [(Op.WRITE_FIRST, MTU, MTU + 9), (Op.WRITE_LAST, 8)],
        "Last overruns it": [(Op.WRITE_FIRST, MTU, MTU + 9), (Op.WRITE_LAST_IMM, 10)],
        "a WRITE above 2**31": [(Op.WRITE_FIRST, MTU, (1 << 31) + 1)],
        "a READ above 2**31": [(Op.READ_REQUEST, 0, (1 << 31) + 1)],
    }
    invalid(rig, rows)


@case(presets=NARROW)
def what_the_qp_does_not_allow_is_an_invalid_request(rig):
    writes = {"WRITE": [(Op.WRITE_ONLY, 4, 4)], "an empty WRITE": [(Op.WRITE_ONLY_IMM, 0, 0)]}
    invalid(rig, writes, qp_access_flags=Access.REMOTE_READ)
    invalid(rig, {"READ": [(Op.READ_REQUEST, 0, 4)]}, qp_access_flags=Access.REMOTE_WRITE)
    atomics = {opcode.name: [(opcode, 0)] for opcode in (Op.FETCH_ADD, Op.COMPARE_SWAP)}
    invalid(rig, atomics, qp_access_flags=Access.REMOTE_WRITE | Access.REMOTE_READ)
    invalid(rig, atomics | {"a READ at depth 0": [(Op.READ_REQUEST, 0, 4)]}, max_dest_rd_atomic=0)


@case(cocotb=NARROW)
def a_send_may_not_overrun_its_receive(rig):
    end, peer = victim(rig)
    end.receive(7)
    refuses(
        rig, peer, Nak.INVALID_REQUEST, peer.packet(Op.SEND_ONLY, PSN, payload=bytes(8)), WcStatus.LOC_LEN_ERR
    )
    end, peer = victim(rig)
    end.receive(MTU + 7)
    peer.send(Op.SEND_FIRST, PSN, payload=end.data[:MTU])
    last = peer.packet(Op.SEND_LAST, PSN + 1, payload=bytes(8))
    refuses(rig, peer, Nak.INVALID_REQUEST, last, WcStatus.LOC_LEN_ERR)


def wrong_buffers(rig, length, right):
    """Yields QPs, each with the address and key of a buffer that fails the check for `right` in one way."""

    every_right = sum(Access)

    def alias(end, access=every_right, pd=None, **options):
        return verbs.MR(pd or end.pd, end.data, access, **options)

    def whole(region):
        return region.addr, region.rkey

    def deregistered(end):
        with alias(end) as region:
            return whole(region)

    ways = {
        "one byte before": lambda end: (end.mr.addr - 1, end.mr.rkey),
        "one byte after": lambda end: (end.mr.addr + SIZE - length + 1, end.mr.rkey),
        "2**32 further on": lambda end: (end.mr.addr + (1 << 32), end.mr.rkey),
        "2**63 further on": lambda end: (end.mr.addr + (1 << 63), end.mr.rkey),
        "wrapping 2**64 out of a region": lambda end: ((1 << 64) - 4, alias(end, addr=(1 << 64) - SIZE).rkey),
        "wrapping 2**64 into a region": lambda end: ((1 << 64) - 4, alias(end, addr=0).rkey),
        "the wrong PD": lambda end: whole(alias(end, pd=verbs.PD(rig.a))),
        "the key's top bit": lambda end: (end.mr.addr, end.mr.rkey ^ 1 << 31),
        "the key's first bit above the table": lambda end: (end.mr.addr, end.mr.rkey ^ rig.params.regions),
        "no such right": lambda end: whole(
            alias(end, 0 if right is Access.LOCAL_WRITE else sum(Access) ^ right)
        ),
        "a deregistered key": deregistered,
    }
    for name, way in ways.items():
        if right or name != "no such right":
            end, peer = victim(rig)
            yield name, peer, *way(end)


def refuses_access(rig, opcode, length, right, status=FLUSHED):
    with raw_bystander(rig):
        for name, peer, va, rkey in wrong_buffers(rig, length, right):
            peer.end.receive()
            payload = b"" if opcode is Op.READ_REQUEST else rig.noise(min(length, MTU))
            packet = peer.packet(opcode, PSN, payload=payload, va=va, rkey=rkey, dma_len=length)
            with row(name):
                refuses(rig, peer, Nak.REMOTE_ACCESS, packet, status)


@case
def a_write_outside_its_region_pd_key_or_rights_moves_no_byte(rig):
    """The first packet by itself would fit, where only the end of the message does not."""
    refuses_access(rig, Op.WRITE_FIRST, 3 * MTU, Access.REMOTE_WRITE)


@case(presets=NARROW)
def a_refused_write_with_immediate_data_fails_its_receive(rig):
    refuses_access(rig, Op.WRITE_ONLY_IMM, 8, Access.REMOTE_WRITE, WcStatus.LOC_ACCESS_ERR)


@case(presets=NARROW)
def a_read_outside_its_region_pd_key_or_rights_returns_no_byte(rig):
    refuses_access(rig, Op.READ_REQUEST, 3 * MTU, Access.REMOTE_READ)


@case(presets=NARROW)
def a_receive_with_a_bad_buffer_is_a_remote_operation_error(rig):
    with raw_bystander(rig):
        for name, peer, address, key in wrong_buffers(rig, 8, Access.LOCAL_WRITE):
            peer.end.qp.post_recv(verbs.RecvWR([verbs.SGE(address, 8, key)]))
            packet = peer.packet(Op.SEND_ONLY, PSN, payload=rig.noise(8))
            with row(name):
                refuses(rig, peer, Nak.REMOTE_OPERATION, packet, WcStatus.LOC_PROT_ERR)


@case
def a_receive_is_checked_only_for_the_bytes_that_arrive(rig):
    end, peer = victim(rig)
    end.qp.post_recv(verbs.RecvWR([verbs.SGE(end.mr.addr + SIZE - 4, 0xFFFFFFFF, end.mr.lkey)]))
    peer.send(Op.SEND_ONLY, PSN, payload=b"fits", ack_req=1)
    peer.hears(f"ACK {PSN}")
    end.succeed()
    end.holds((SIZE - 4, b"fits"))
