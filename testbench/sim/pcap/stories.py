"""Small scripted captures, and what replay should make of each."""

import random
from ipaddress import IPv4Address

from verbena.models.spec.opcodes import MULTICAST_QPN, Service
from verbena.models.spec.opcodes import Operation as Op
from verbena.testbench.sim.pcap.command import CLIENT_QP, RNR, SEQUENCE, SERVER_QP, ack, answer, request

DATA = random.Random(0).randbytes(1024)
A, B, C = DATA[:256], DATA[256:512], DATA[512:515]
PLACE = {"va": 0x7F00_0000_0FFD, "rkey": 0x1234}
WORD = PLACE | {"va": PLACE["va"] + 3}
GROUP = {"ipv4_dst": IPv4Address("239.1.2.3"), "dest_qp": MULTICAST_QPN}
RECEIVES_ENTRY = 0x155
"""A key that needs the table entry in which replay keeps its receive buffer."""


def send(psn, **fields):
    return request(Op.SEND_ONLY, psn, C, **fields)


def put(psn, data=C, **fields):
    return request(Op.WRITE_ONLY, psn, data, dma_len=len(data), **PLACE | fields)


def get(psn, length=3, **fields):
    return request(Op.READ_REQUEST, psn, dma_len=length, **PLACE | fields)


def got(psn, data=C, opcode=Op.READ_RESPONSE_ONLY):
    return answer(opcode, psn, data)


def long_send(psn):
    parts = ((Op.SEND_FIRST, A), (Op.SEND_MIDDLE, B), (Op.SEND_LAST_IMM, C))
    return [request(opcode, psn + n, data) for n, (opcode, data) in enumerate(parts)]


def long_data(psn):
    parts = ((Op.READ_RESPONSE_FIRST, A), (Op.READ_RESPONSE_MIDDLE, B), (Op.READ_RESPONSE_LAST, C))
    return [got(psn + n, data, opcode) for n, (opcode, data) in enumerate(parts)]


def add(psn, number=1, **fields):
    return request(Op.FETCH_ADD, psn, swap_add=number, **WORD | fields)


def swap(psn, old, new):
    return request(Op.COMPARE_SWAP, psn, compare=old, swap_add=new, **WORD)


def found(psn, original, **fields):
    return answer(Op.ATOMIC_ACKNOWLEDGE, psn, original=original, **fields)


def revoke(psn, key=PLACE["rkey"]):
    return send(psn, opcode=Op.SEND_ONLY_INVALIDATE, rkey=key)


def uc(*packets):
    return [packet.replace(opcode=Service.UC << 5 | packet.bth.opcode, ack_req=0) for packet in packets]


def datagram(data=C, /, **fields):
    return request(Service.UD << 5 | Op.SEND_ONLY, 0, data, **{"qkey": 7, "src_qp": CLIENT_QP} | fields)


def cm_request(mtu_code):
    mad = bytearray(256)
    mad[1], mad[17], mad[24 + 50] = 0x07, 0x10, mtu_code << 4
    mad[24 + 32 : 24 + 35] = CLIENT_QP.to_bytes(3)
    return datagram(mad, dest_qp=1, src_qp=1, qkey=0x8001_0000)


RESUME = get(1, 259, va=PLACE["va"] + 256)
OTHER_QP = {"dest_qp": SERVER_QP + (1 << 16)}

# The packets, then the counts that are not 0.
SOUND = {
    "a wrapping SEND": ([*long_send(-1), ack(1)], {"messages": 1, "bytes": 515, "compared": 1}),
    "merged ACKs": (
        [send(0), put(1), put(2, b""), ack(2, 0x05, msn=9)],
        {"messages": 3, "bytes": 6, "compared": 1},
    ),
    "an ACK unasked": ([*long_send(0), ack(1), ack(2)], {"messages": 1, "bytes": 515, "compared": 2}),
    "an empty SEND": ([send(0, payload=b""), ack(0)], {"messages": 1, "compared": 1}),
    "a lost ACK": ([put(0), ack(0), put(0), ack(0)], {"messages": 1, "bytes": 3, "compared": 2}),
    "a lost packet": (
        [*long_send(0), ack(1, SEQUENCE), *long_send(0)[1:], ack(2)],
        {"messages": 1, "bytes": 515, "compared": 2},
    ),
    "a packet lost before the capture": (
        [send(0), send(2), ack(1, SEQUENCE), send(1), send(2), ack(2)],
        {"messages": 3, "bytes": 9, "compared": 2},
    ),
    "RNR, as Linux says it": (
        [send(0), send(1), ack(0, RNR), ack(0, SEQUENCE), send(0), send(1), ack(1)],
        {"messages": 2, "bytes": 6, "compared": 2},
    ),
    "RNR for immediate data": (
        [imm := put(0, opcode=Op.WRITE_ONLY_IMM, imm=77), ack(0, RNR), imm, ack(0)],
        {"messages": 1, "bytes": 3, "compared": 2},
    ),
    "a READ resumed with Middle": (
        [get(0, 515), *long_data(0), RESUME, *long_data(0)[1:]],
        {"reads": 1, "compared": 5},
    ),
    "the host changes what is read": ([get(0), got(0), get(1), got(1, b"new")], {"reads": 2, "compared": 2}),
    "the host is told, and changes what was written": (
        [put(0), send(1), get(2), got(2, b"new")],
        {"messages": 2, "bytes": 6, "reads": 1, "compared": 1},
    ),
    "an invalid request": (
        [put(0), put(1).replace(dma_len=9), ack(1, 0x61)],
        {"messages": 1, "bytes": 3, "compared": 1},
    ),
    "the MTU from the CM": (
        [cm_request(1), get(0, 512), got(1, B, Op.READ_RESPONSE_LAST)],
        {"reads": 1, "compared": 1, "management": 1},
    ),
    "no answer": ([send(0), get(1)], {"messages": 1, "bytes": 3, "reads": 1, "unpaired": 2}),
    "no request": (
        [ack(7), send(0), ack(0), ack(5)],
        {"messages": 1, "bytes": 3, "compared": 1, "unpaired": 2},
    ),
    "a start in mid-message": (
        [*long_send(0)[1:], ack(2), send(3), ack(3)],
        {"messages": 1, "bytes": 3, "compared": 1, "unpaired": 3},
    ),
    "a hole in the capture": (
        [send(0), ack(0), ack(1), send(2), ack(2)],
        {"messages": 2, "bytes": 6, "compared": 2, "unpaired": 1},
    ),
    "a QP number used again": (
        [send(900_000), ack(900_000), send(5), ack(5)],
        {"messages": 2, "bytes": 6, "compared": 2},
    ),
    "QP numbers that share their low bits, at the same PSNs": (
        [send(0), send(0, **OTHER_QP), ack(0), ack(0, dest_qp=9), send(1), ack(1)],
        {"messages": 3, "bytes": 9, "compared": 3},
    ),
    "keys that share their low bits, and one key over a terabyte": (
        [put(0), put(1, b"two", rkey=0x101234), put(2, b"far", va=1 << 40), get(3), got(3)],
        {"messages": 3, "bytes": 9, "reads": 1, "compared": 1},
    ),
    "an add that wraps, a swap that fails and one that succeeds": (
        [
            add(0, 7),
            found(0, (1 << 64) - 2),
            swap(1, 4, 9),
            found(1, 5),
            swap(2, 5, 9),
            found(2, 5),
            add(3),
            found(3, 9),
        ],
        {"atomics": 4, "compared": 4},
    ),
    "an atomic between a WRITE and a READ": (
        [
            put(0, b"abcdefghijk"),
            add(1),
            found(1, int.from_bytes(b"defghijk", "little")),
            get(2, 5),
            got(2, b"abcee"),
        ],
        {"messages": 1, "bytes": 11, "atomics": 1, "reads": 1, "compared": 2},
    ),
    "an old atomic again": (
        [add(0), found(0, 5), add(1), found(1, 6), add(0), found(0, 5), add(2), found(2, 7)],
        {"atomics": 3, "compared": 4},
    ),
    "an atomic whose result was not captured": (
        [add(0), add(1), found(1, 77)],
        {"atomics": 2, "compared": 1, "unpaired": 1},
    ),
    "an atomic lost without a NAK, and overtaken by another QP's": (
        [add(0), found(0, 5), add(1), add(9, dest_qp=3), found(9, 6, dest_qp=4), add(1), found(1, 7)],
        {"atomics": 3, "compared": 3},
    ),
    "an atomic sent again before its NAK has left, and once more after another QP's": (
        [
            *(add(0), found(0, 5), add(1), add(2), add(1), add(9, dest_qp=3), ack(1, SEQUENCE), found(1, 6)),
            *(found(9, 7, dest_qp=4), add(1), add(2), found(1, 6), found(2, 8)),
        ],
        {"atomics": 4, "compared": 6},
    ),
    "an atomic that is not aligned": ([add(0, va=PLACE["va"]), ack(0, 0x61)], {"compared": 1}),
    "a key used after its invalidation": (
        [put(0), revoke(1), put(2), ack(2, 0x62)],
        {"messages": 2, "bytes": 6, "compared": 1},
    ),
    "a key invalidated twice": (
        [revoke(0), revoke(1), ack(1, 0x61)],
        {"messages": 1, "bytes": 3, "compared": 1},
    ),
    "a key registered again": (
        [revoke(0), put(1), revoke(2), revoke(3), revoke(3), ack(3)],
        {"messages": 4, "bytes": 12, "compared": 1},
    ),
    "a long SEND that invalidates the key beside its receive's": (
        [
            *long_send(0)[:2],
            revoke(2, RECEIVES_ENTRY).replace(opcode=Op.SEND_LAST_INVALIDATE),
            send(3),
            ack(3),
        ],
        {"messages": 2, "bytes": 518, "compared": 1},
    ),
    "UC, with a jump between messages": (
        uc(*long_send(-1), put(40), put(41, opcode=Op.WRITE_ONLY_IMM, imm=5), send(42, payload=b"")),
        {"messages": 4, "bytes": 521},
    ),
    "UC messages that lack a start, a middle or an end": (
        uc(*long_send(0)[1:], *long_send(3)[::2], *long_send(6)[:2], send(9), *long_send(10)[:1]),
        {"messages": 1, "bytes": 3, "unpaired": 7},
    ),
    "a UC WRITE that disagrees with its length": (
        uc(put(0).replace(dma_len=9), put(1)),
        {"messages": 1, "bytes": 3, "unpaired": 1},
    ),
    "UD from two senders, and under two Q_Keys": (
        [
            datagram(),
            datagram(b"", ipv4_src=9, src_qp=5),
            datagram(DATA * 4, qkey=8),
            datagram(opcode=0x65, imm=1),
        ],
        {"messages": 4, "bytes": 4102},
    ),
    "multicast": ([datagram(**GROUP), datagram(A, qkey=8, **GROUP)], {"messages": 2, "bytes": 259}),
    "one QP on two VLANs, and one on a third": (
        [send(0, vlan_vid=5), send(1, vlan_vid=6), ack(1), send(0, vlan_vid=7, dest_qp=3), ack(0, dest_qp=4)],
        {"messages": 3, "bytes": 9, "compared": 2},
    ),
}

# The packets, then the frame that is blamed and words of the explanation.
FAULTY = {
    "an ACK turned into a NAK": ([put(0), ack(0, 0x62)], 2, "REMOTE_ACCESS"),
    "an RNR NAK for a WRITE": ([put(0), ack(0, RNR)], 2, "the HCA gave an ACK"),
    "a reserved syndrome": ([put(0), ack(0, 0x40)], 2, "reserved"),
    "a refusal acknowledged": ([put(0).replace(dma_len=9), ack(0)], 2, "INVALID_REQUEST"),
    "an ACK past a NAK": ([send(0), ack(0, SEQUENCE), send(1), ack(1)], 4, "recorded an ACK"),
    "another partition": ([put(0), ack(0, pkey=0x8001)], 2, "partition"),
    "data for a SEND": ([send(0), got(0)], 2, "recorded READ data"),
    "a READ that misses a WRITE": ([put(0), get(1), got(1, b"new")], 3, "payload from byte 0"),
    "a duplicate READ that differs": ([get(0), got(0), get(0), got(0, b"new")], 4, "payload from byte 0"),
    "a READ that is too short": ([get(0), got(0, C[:2])], 2, "expected 2 bytes, got 3"),
    "an add that is lost": ([add(0), found(0, 5), add(1), found(1, 5)], 4, "recorded 0x5, the HCA gave 0x6"),
    "a duplicate atomic run again": ([add(0), found(0, 5), add(0), found(0, 6)], 4, "original value"),
    "a swap in spite of its compare": (
        [swap(0, 4, 9), found(0, 5), add(1), found(1, 9)],
        4,
        "original value",
    ),
    "an atomic that misses a WRITE": ([put(0, DATA[:11]), add(1), found(1, 5)], 3, "original value"),
    "a READ that misses an atomic": ([add(0), found(0, 5), get(1, 1, **WORD), got(1, b"\5")], 4, "payload"),
    "a result for a WRITE": ([put(0), found(0, 5)], 2, "recorded an atomic's result"),
    "a READ that starts with Middle": (
        [get(0, 515), got(0, A, Op.READ_RESPONSE_MIDDLE), *long_data(0)[1:]],
        2,
        "RC_READ_RESPONSE_FIRST",
    ),
}
