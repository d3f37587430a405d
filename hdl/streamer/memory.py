"""Stands in for host memory."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.host import axi
from verbena.hdl.records import assemble, layout_of, pulses, struct
from verbena.hdl.stream.beats import carried, delayed
from verbena.hdl.stream.flow import copy, select
from verbena.hdl.stream.ram import ram
from verbena.hdl.streamer.layouts import KEY, PLACE_BITS, TERMS, Space, row_bits, space_of, work
from verbena.models.spec import rings
from verbena.models.spec.codes import WrOpcode
from verbena.models.spec.streamer import BLOCK_LOG, StreamerParameters

_PAGE_LIST = sum(
    page << rings.PAGE_SHIFTS[1] << 8 * rings.PAGE_ENTRY_BYTES * page
    for page in range(rings.PAGE_LINE_BYTES // rings.PAGE_ENTRY_BYTES)
)
"""One line of huge pages, each at its own address."""
_SLOT_LOG = exact_log2(rings.SLOT_BYTES)


class Memory(wiring.Component):
    """An AXI4 slave for the HCA, which takes all answers at once. It reads a beat a cycle, four cycles late.

    Only the buffer is there as the HCA sees it. A WQE is made as it is read, from its `work` and the `terms`.
    Nothing written is kept: a CQE becomes a `completion`, and a READ's answer is what is `consumed`.
    """

    def __init__(self, params: StreamerParameters) -> None:
        self._params = params
        super().__init__(
            {
                "reads": In(axi.read_master(params.width)),
                "writes": In(axi.write_master(params.width)),
                "store": In(pulses(row=row_bits(params), data=params.width)),
                "post": In(pulses(work(params), slot=range(params.messages))),
                "terms": In(TERMS),
                "completion": Out(pulses(status=8)),
                "consumed": Out(pulses(blocks=PLACE_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._read(m)
        self._write(m)
        return m

    def _read(self, m: Module) -> None:
        params, bus, size = self._params, self.reads, exact_log2(self._params.beat_bytes)
        beat = Signal(struct(id=axi.ID_BITS, space=Space, left=8, row=max(row_bits(params), 20 - size)))
        reading = Signal()
        m.d.comb += bus.arready.eq(~reading)
        with m.If(reading):
            m.d.sync += [reading.eq(beat.left != 0), *copy(beat, left=beat.left - 1, row=beat.row + 1)]
        with m.Else():
            start = {"space": space_of(bus.araddr), "row": bus.araddr[size:]}
            m.d.sync += [reading.eq(bus.arvalid), *copy(beat, id=bus.arid, left=bus.arlen, **start)]

        store, fetch = ram(m, "buffer", params.width, params.rows, in_luts=False)
        post, look = ram(m, "ring", struct(work(params)), params.messages)
        m.d.comb += [store.en.eq(self.store.valid), store.addr.eq(self.store.p.row)]
        m.d.comb += [store.data.eq(self.store.p.data), fetch.addr.eq(carried(m, beat.row, 1, name="row"))]
        m.d.comb += [
            post.en.eq(self.post.valid),
            post.addr.eq(self.post.p.slot),
            *copy(post.data, self.post.p),
        ]
        m.d.comb += look.addr.eq(beat.row[_SLOT_LOG - size :])

        late = carried(m, beat, 3, name="beat")
        wqe = self._wqe(m, carried(m, look.data, 1, name="work"))
        line = Mux(late.space == Space.SEND_RING, wqe, Const(_PAGE_LIST, len(wqe)))
        part = line.word_select(late.row[: _SLOT_LOG - size], params.width)
        word = Mux(late.space == Space.BUFFER, carried(m, fetch.data, 1, name="payload"), part)
        m.d.comb += bus.rdata.eq(carried(m, word, 1, name="word"))
        m.d.sync += [bus.rvalid.eq(delayed(m, reading, 3, name="reading")), bus.rid.eq(late.id)]
        m.d.sync += bus.rlast.eq(late.left == 0)

    def _wqe(self, m: Module, work: data.View) -> Value:
        """A cycle after its `work`."""
        terms, size = self.terms, exact_log2(self._params.beat_bytes)
        data_opcode = Mux(terms.sends, WrOpcode.SEND_WITH_IMM, WrOpcode.RDMA_WRITE_WITH_IMM)
        place = terms.ring_address + Cat(Const(0, BLOCK_LOG), work.offset)
        fields = {
            "opcode": (data_opcode, WrOpcode.RDMA_READ),
            "remote_address": (place, terms.consumed_address),
            "rkey": (terms.ring_key, terms.consumed_key),
            "address": (Cat(Const(0, size), work.row), 0),
            "length": (work.length, PLACE_BITS // 8),
            "imm": (work.imm, work.imm),
        }
        held = {
            name: carried(m, select([0, work.asks], choices), 1, name=name)
            for name, choices in fields.items()
        }
        return assemble(rings.SEND_WQE, signaled=1, lkey=KEY, **held)

    def _write(self, m: Module) -> None:
        bus, writing, first, to_cq = self.writes, Signal(), Signal(), Signal()
        m.d.comb += [bus.awready.eq(~writing), bus.wready.eq(writing)]
        m.d.sync += bus.bvalid.eq(writing & bus.wvalid & bus.wlast)
        with m.If(~writing):
            m.d.sync += [writing.eq(bus.awvalid), first.eq(1), bus.bid.eq(bus.awid)]
            m.d.sync += to_cq.eq(space_of(bus.awaddr) == Space.CQ_RING)
        with m.Elif(bus.wvalid):
            m.d.sync += [writing.eq(~bus.wlast), first.eq(0)]

        arrives = writing & first & bus.wvalid
        cqe = bus.wdata
        if len(cqe) > rings.CQE.bits:  # A beat has room for two.
            cqe = cqe.word_select(~bus.wstrb[0], rings.CQE.bits)
        cqe = layout_of(rings.CQE)(Cat(cqe, Const(0, rings.CQE.bits - len(cqe))))
        m.d.sync += [
            self.completion.valid.eq(arrives & to_cq),
            self.completion.p.status.eq(cqe.status),
            self.consumed.valid.eq(arrives & ~to_cq),
            self.consumed.p.blocks.eq(bus.wdata),
        ]
