"""The entries of a QP's rings, as bytes: valid ones, and garbage."""

from verbena.models.spec import rings
from verbena.models.spec.codes import WR_OPCODES, QpType, WrOpcode
from verbena.models.spec.opcodes import ATOMIC_BYTES
from verbena.testbench.hca.ends import QKEY, RawPeer
from verbena.testbench.hostile.values import awkward, trespass

_ATOMICS = (WrOpcode.ATOMIC_CMP_AND_SWP, WrOpcode.ATOMIC_FETCH_AND_ADD)
_OPCODES = {
    kind: [each for each in opcodes if each != WrOpcode.LOCAL_INV] for kind, opcodes in WR_OPCODES.items()
}
_OPCODES[QpType.RC] += [WrOpcode.RDMA_READ] * 2
_SHORTEST_RAW = 40
STALLED_ROUNDS = 12
"""A QP whose sends have not moved for longer is restarted."""


def _buffer(flow, choose, length):
    plot = flow.plot
    return {
        "address": plot.address + choose.randrange(plot.length - length),
        "length": length,
        "lkey": plot.key,
    }


def _list(flow, choose, length):
    cuts = [0, *sorted(choose.randint(0, length) for _ in range(choose.randrange(rings.MAX_SGE))), length]
    sges = [rings.SGE.pack(**_buffer(flow, choose, cuts[n + 1] - cuts[n])) for n in range(len(cuts) - 1)]
    return b"".join(sges).ljust(rings.SLOT_BYTES, b"\0")


def receive(flow, choose):
    return _list(flow, choose, 6 * flow.mtu)


def send(flow, choose):
    opcode = choose.choice(_OPCODES[flow.type])
    most = 3 * flow.mtu if flow.type in (QpType.RC, QpType.UC) else flow.mtu
    length = ATOMIC_BYTES if opcode in _ATOMICS else choose.randint(0, choose.choice([8, 64, most]))
    noise, extension = choose.getrandbits(64), b""
    wqe = {"imm": noise >> 32, "remote_address": noise, "rkey": noise >> 32, "swap_add": noise}
    if flow.type is QpType.RAW_PACKET:
        length = max(length, _SHORTEST_RAW)
    if flow.handle is not None:
        wqe |= {"remote_address": rings.DESTINATION.encode(qpn=RawPeer.QPN, handle=flow.handle), "rkey": QKEY}
    if WrOpcode.LOCAL_INV in WR_OPCODES[flow.type] and flow.arena.spare.ready and choose.random() < 0.05:
        opcode, length, wqe["imm"] = WrOpcode.LOCAL_INV, 0, flow.arena.spare.spend(2 * STALLED_ROUNDS)
    elif flow.wide and opcode not in _ATOMICS and choose.random() < 0.6:
        if length <= rings.MAX_INLINE_BYTES and opcode is not WrOpcode.RDMA_READ:
            wqe["inline"], extension = 1, choose.randbytes(rings.SLOT_BYTES)
        else:
            wqe["listed"], extension = 1, _list(flow, choose, length)
    flags = {"signaled": noise % 8 > 0, "solicited": noise >> 3 & 1, "fence": noise >> 4 & 7 == 0}
    entry = rings.SEND_WQE.pack(opcode=opcode, **wqe, **flags, **_buffer(flow, choose, length))
    return extension.ljust(rings.SLOT_BYTES * flow.wide, b"\0") + entry


def garbled(flow, choose, entry, is_send):
    """An entry with one to three faults. A send's last slot is a WQE, and any other slot is a list."""
    entry = bytearray(entry)
    for _ in range(choose.choice([1, 1, 1, 2, 3])):
        kind = choose.random()
        if kind < 0.05:
            entry[:] = choose.choice([choose.randbytes(len(entry)), b"\xff" * len(entry), bytes(len(entry))])
        elif kind < 0.15:
            entry[choose.randrange(len(entry))] ^= 1 << choose.randrange(8)
        elif is_send and kind < 0.6:
            _garble(entry, len(entry) - rings.SLOT_BYTES, rings.SEND_WQE, flow, choose, kind < 0.3)
        else:
            places = range(0, len(entry) - rings.SLOT_BYTES * is_send, rings.SGE.size)
            at = choose.choice(places or [len(entry) - rings.SGE.size])
            _garble(entry, at, rings.SGE, flow, choose, kind < 0.8)
    return bytes(entry)


def _garble(entry, at, record, flow, choose, buffer):
    fields = record.unpack(entry[at:])
    if buffer:
        baits = flow.arena.local_baits
        fields["lkey"], fields["address"] = trespass(choose, flow.plot, baits, fields["length"])
    else:
        name = choose.choice([*fields, "length", *(["opcode", "opcode"] if "opcode" in fields else [])])
        fields[name] = awkward(choose, fields[name], record[name].width)
        if name == "opcode" and choose.random() < 0.7:
            fields |= {"opcode": choose.randrange(11), "imm": choose.choice(flow.arena.local_baits[1:]).key}
    entry[at : at + record.size] = record.pack(**fields)
