"""The send WQEs that have been fetched and wait for the requester."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring

from verbena.hdl.contexts import Fault, Transport
from verbena.hdl.descriptors import work
from verbena.hdl.records import assemble, struct
from verbena.hdl.stream.flow import copy
from verbena.hdl.stream.lanes import LaneQueues
from verbena.hdl.stream.ram import ram
from verbena.hdl.transport.opcodes import ATOMICS, OPERANDS_AT
from verbena.hdl.transport.segments import mtu_bytes, too_long
from verbena.models.spec.codes import WR_OPCODES, WrOpcode
from verbena.models.spec.headers import ATOMIC_ETH, ETH, RWH
from verbena.models.spec.opcodes import ATOMIC_BYTES
from verbena.models.spec.presets import Parameters
from verbena.models.spec.rings import MAX_INLINE_BYTES, SLOT_BYTES

EXTENSION_BITS = 8 * SLOT_BYTES


def extension_port() -> wiring.Signature:
    """The inline data or the list of the packet ordered. The next that has one waits until it is `used`."""
    return wiring.Signature({"data": wiring.Out(EXTENSION_BITS), "used": wiring.In(1)})


class Backlog:
    """Queues each WQE in its lane with what is wrong with it, and keeps its extension in a memory apart.

    An atomic's operands are kept as its extension, and go out as inline data.
    """

    def __init__(self, m: Module, params: Parameters, wqes: stream.Interface, extension: Any) -> None:
        self._m, self._params = m, params
        m.submodules.queues = self.queues = queues = LaneQueues(
            struct(work(params)), params.all_lanes, params.in_flight
        )
        fetched, wqe = wqes.p, wqes.p.entry
        m.d.comb += [
            queues.i.valid.eq(wqes.valid & ~fetched.extension),
            *copy(queues.i.p, wqe, fetched, index=fetched.index + fetched.nth, fault=self._fault(fetched)),
        ]

        write, self._read = ram(m, "extensions", EXTENSION_BITS, params.all_lanes * params.in_flight)
        atomic = wqe.opcode.matches(*ATOMICS) & params.atomics
        operands = assemble(ATOMIC_ETH, swap_add=wqe.swap_add, compare=wqe.compare)[8 * OPERANDS_AT :]
        m.d.comb += [
            write.en.eq(wqes.valid & (fetched.extension | atomic)),
            write.addr.eq(Cat(queues.position[:-1], fetched.lane)),
            write.data.eq(wqe),
            self._read.en.eq(0),
            self._read.addr.eq(Cat(queues.judged.position[:-1], queues.judged.lane)),
            extension.data.eq(self._read.data),
        ]
        with m.If(~fetched.extension & params.atomics):
            m.d.comb += write.data[: len(operands)].eq(operands)

        self.lent = Signal(name="extension_lent")
        with m.If(extension.used):
            m.d.sync += self.lent.eq(0)

    def lend(self) -> None:
        """Shows the extension of the WQE that is being judged."""
        self._m.d.comb += self._read.en.eq(1)
        self._m.d.sync += self.lent.eq(1)

    def _fault(self, fetched: Any) -> Value:
        m, wqe, transport = self._m, fetched.entry, fetched.transport
        built = [opcode for opcode in WrOpcode if self._params.atomics or opcode not in ATOMICS]
        known = Cat(
            (transport == Transport[kind.name])
            & wqe.opcode.matches(*(each for each in taken if each in built))
            for kind, taken in WR_OPCODES.items()
        )
        atomic, local = wqe.opcode.matches(*ATOMICS), wqe.opcode == WrOpcode.LOCAL_INV
        misshapen = Cat(
            wqe.inline & (wqe.listed | (wqe.opcode == WrOpcode.RDMA_READ)),
            (wqe.inline | wqe.listed) & (~fetched.wide | atomic | local),
        )
        shortest_raw = (RWH if self._params.infiniband else ETH).size
        missized = Cat(
            too_long(wqe.length),
            wqe.inline & (wqe.length > MAX_INLINE_BYTES),
            Mux(atomic, wqe.length != ATOMIC_BYTES, local & wqe.length.any()),
            transport.matches(Transport.UD, Transport.RAW_PACKET)
            & (wqe.length > mtu_bytes(fetched.mtu_shift)),
            (transport == Transport.RAW_PACKET) & (wqe.length < shortest_raw),
        )
        fault = Signal(Fault)
        with m.If(fetched.error):
            m.d.comb += fault.eq(Fault.BUS)
        with m.Elif(~known.any() | misshapen.any()):
            m.d.comb += fault.eq(Fault.OPCODE)
        with m.Elif(missized.any()):
            m.d.comb += fault.eq(Fault.LENGTH)
        with m.Elif(local):
            m.d.comb += fault.eq(Fault.LOCAL)
        return fault
