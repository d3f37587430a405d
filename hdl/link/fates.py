"""What becomes of each frame that arrives at an HCA."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Module, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.crc.icrc import IcrcChecker
from verbena.hdl.link.addresses import gid_table
from verbena.hdl.link.parser import Parser
from verbena.hdl.records import layout_of
from verbena.hdl.stream.beats import beat_layout, delayed
from verbena.hdl.stream.flow import copy
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.presets import Parameters
from verbena.models.spec.registers import RAW_QP

FATES = tuple(COUNTERS)[: tuple(COUNTERS).index("rcvd_pkts") + 1]
"""The counters of which each frame raises exactly one."""

VERDICT_LATENCY = 1 + IcrcChecker.LATENCY
"""From a frame's last beat to the ICRC's verdict."""


def ingress_ports(params: Parameters) -> dict[str, wiring.Member]:
    """Those that an ingress has on either link layer."""
    return {
        "gids": In(gid_table(params)),
        "raw": In(layout_of(RAW_QP.record)),
        "o": Out(stream.Signature(beat_layout(params.width, lane=4))),
        "count": Out(data.StructLayout(dict.fromkeys(FATES, 1))),
        "decided": Out(data.StructLayout({"valid": 1, "committed": 1, "lane": 4})),
    }


def examine(m: Module, params: Parameters, frames: stream.Interface) -> tuple[Parser, stream.Interface]:
    """The frames' parser, and whether each one's ICRC is right."""
    m.submodules.parser = parser = Parser(params.width, framings=params.framings, opcodes=())
    m.submodules.icrc = icrc = IcrcChecker(params.width, framings=params.framings)
    m.d.comb += [parser.i.valid.eq(frames.valid), *copy(parser.i.p, frames.p)]
    wiring.connect(m, parser.marked, icrc.i)
    return parser, icrc.o


def judged(m: Module, name: str, value: Value) -> Value:
    """Something known from the summary, in the cycle of the ICRC's verdict."""
    return delayed(m, value, VERDICT_LATENCY - Parser.LATENCY, name=name)


def announce(m: Module, ingress: Any, ended: Value, faults: Mapping[str, Value], pool: Any) -> None:
    """Counts a frame by its first fault, or else by whether the pool took it."""
    undecided = ended
    m.d.sync += ingress.count.eq(0)
    for name, fault in (*faults.items(), ("rx_buffer_overflow", ~pool.committed), ("rcvd_pkts", 1)):
        with m.If(undecided & fault):
            m.d.sync += ingress.count[name].eq(1)
        undecided &= ~Value.cast(fault)
    m.d.sync += copy(ingress.decided, valid=ended, committed=pool.committed, lane=pool.i.p.lane)
