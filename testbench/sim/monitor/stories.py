"""Short exchanges at a design's port. A step is whether the design sends it, the frame, and options."""

from verbena.models.spec.opcodes import Operation as Op
from verbena.models.wire import Framing, Packet
from verbena.sim.monitor import Monitor

QP, PEER_QP, MTU = 0x11, 0x22, 256
FULL = bytes(MTU)
ACK, RNR_10_US, SEQUENCE, REFUSED = 0x1F, 0x21, 0x60, 0x62
UC = 0x20
STEP_NS = 100


def packet(outward, opcode, psn, framing=Framing.ROCE_V2_IPV4, **fields):
    ends = (1, 2) if outward else (2, 1)
    names = ("slid", "dlid") if framing is Framing.IB_LOCAL else ("ipv4_src", "ipv4_dst")
    usual = dict(zip(names, ends, strict=True)) | {"dest_qp": PEER_QP if outward else QP, "psn": psn % 2**24}
    return Packet.build(framing, opcode, **usual | fields)


def tx(opcode, psn, options=None, **fields):
    return True, packet(True, opcode, psn, **fields), options or {}


def rx(opcode, psn, options=None, **fields):
    return False, packet(False, opcode, psn, **fields), options or {}


def send(psn, **fields):
    return rx(Op.SEND_ONLY, psn, **{"ack_req": 1} | fields)


def read(psn, length, **fields):
    return rx(Op.READ_REQUEST, psn, dma_len=length, **fields)


def ack(psn, msn, syndrome=ACK, **fields):
    return tx(Op.ACKNOWLEDGE, psn, syndrome=syndrome, msn=msn, **fields)


def data(place, psn, size=MTU, msn=1, **fields):
    aeth = {} if place == "MIDDLE" else {"msn": msn}
    return tx(Op[f"READ_RESPONSE_{place}"], psn, payload=bytes(size), **aeth, **fields)


def result(psn, value, msn=1):
    return tx(Op.ATOMIC_ACKNOWLEDGE, psn, original=value, msn=msn)


def heard(psn, syndrome=ACK):
    return rx(Op.ACKNOWLEDGE, psn, syndrome=syndrome)


def play(monitor, steps, start=0):
    for number, (outward, frame, options) in enumerate(steps, start):
        (monitor.sent if outward else monitor.received)(frame, **{"time_ns": STEP_NS * number} | options)
    return monitor


def broken(steps, **options):
    """The rules that the steps break, with those that they leave owing."""
    monitor = play(Monitor(collect=True, **options), steps)
    return [violation.rule for violation in (*monitor.violations, *monitor.owed())]
