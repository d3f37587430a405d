"""What a driver would write to the HCA, to end a session and to start one."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from amaranth.hdl import Cat, Const
from amaranth.lib import data
from amaranth.utils import exact_log2

from verbena.hdl.records import assemble
from verbena.hdl.streamer.layouts import KEY, Space
from verbena.models.spec import ethernet, registers, rings
from verbena.models.spec.codes import Access, QpState, QpType
from verbena.models.spec.headers import Framing
from verbena.models.spec.record import Record
from verbena.models.spec.register import Register
from verbena.models.spec.registers import Command
from verbena.models.spec.streamer import QPN, StreamerParameters

Writes = Sequence[tuple[int, int]]
"""Pairs of a register's offset and its value."""

HOP_LIMIT = 64
_EVER = 7


class Step(NamedTuple):
    """A write, which waits until no command is running."""

    address: int
    value: Any


def stopping() -> Iterator[Step]:
    """Once it is over, the HCA will touch memory no more."""
    return _command(Command.MODIFY_QP, registers.QP, 1, qpn=QPN, state=QpState.RESET)


def starting(params: StreamerParameters, settings: Writes, own: data.View, call: data.View) -> Iterator[Step]:
    request = call.request
    yield from (Step(*each) for each in settings)
    yield write(ethernet.MAC_LOW, address=own.mac[:32])
    yield write(ethernet.MAC_HIGH, address=own.mac[32:])
    yield write(ethernet.PRIORITY, lossless=request.lossless)
    yield from _command(Command.SET_GID, registers.GID, valid=1, framing=Framing.ROCE_V2_IPV4, gid=own.ip)

    region = {"length": 2 << params.buffer_log, "huge": 1, "page_list": Space.PAGE_LIST.address}
    yield from _command(
        Command.SET_REGION, registers.REGION, valid=1, key=KEY, access=Access.LOCAL_WRITE, **region
    )
    yield from _command(
        Command.SET_CQ, registers.CQ, valid=1, size_log=rings.MAX_RING_LOG, ring=Space.CQ_RING.address
    )

    qp = {
        "qpn": QPN,
        "type": QpType.RC,
        "sq_log": exact_log2(params.messages),
        "sq_ring": Space.SEND_RING.address,
        "rq_log": rings.MIN_RING_LOG,
        "max_rd_atomic": 1,
        "retry_cnt": _EVER,
        "rnr_retry": _EVER,
        "pkey": 0xFFFF,
        "hop_limit": HOP_LIMIT,
        "udp_sport": Cat(request.session[:14], Const(0b11)),  # Each session may take another way.
        "dest_mac": call.mac,
        "dest_gid": call.ip,
        "dest_qpn": request.qpn,
        "sq_psn": request.psn,
        **{name: request[name] for name in ("mtu", "timeout", "traffic_class")},
    }
    yield from _command(Command.MODIFY_QP, registers.QP, state=QpState.INIT, **qp)
    for state in (QpState.RTR, QpState.RTS):  # The mailbox keeps the rest.
        yield from _command(Command.MODIFY_QP, registers.QP, 1, state=state, **qp)


def write(register: Register, **fields: Any) -> Step:
    return Step(register.offset, assemble(register.record, **fields))


def _command(code: Command, record: Record, words: int | None = None, /, **fields: Any) -> Iterator[Step]:
    mailbox = assemble(record, **fields)
    for n in range(words or record.bits // 32):
        yield Step(registers.MAILBOX.offset + 4 * n, mailbox.word_select(n, 32))
    yield write(registers.COMMAND, command=code)
