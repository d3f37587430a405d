"""Answers ARP, ping and a server's requests."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.link.eth.envelope import fold
from verbena.hdl.records import flow, pulses, struct
from verbena.hdl.stream.beats import beat_layout, carried, delayed, keep_through
from verbena.hdl.stream.flow import channel, copy, feed, fire
from verbena.hdl.stream.slices import staged
from verbena.hdl.streamer.answers import HEAD_BYTES, PAYLOAD, Question
from verbena.hdl.streamer.catcher import NETWORK, OFFSET_BITS, TRANSPORT, Kind, frame_rows
from verbena.hdl.streamer.layouts import CALL, OWN
from verbena.models.spec.headers import IP_PROTOCOL_UDP
from verbena.models.spec.streamer import REPLY, StreamerParameters

_WORD = 16
_SUM_BITS = _WORD + OFFSET_BITS
_SETTLING = 16
"""Cycles after a pass, by which its last word has gone through every register behind it."""
_IP_CHECKSUM, _ADDRESSES = NETWORK + 10, NETWORK + 12


def _swapped(word: Value) -> Value:
    """Between a number and its two bytes in a frame."""
    return Cat(word[8:], word[:8])


class Clerk(wiring.Component):
    """Reads a frame that was caught, writes the answer over it, and sends that.

    There is no hurry, so all but the sending goes by words of 16 bits, one a cycle, which is what the
    checksums need. A frame that is not sound gets no answer.
    """

    def __init__(self, params: StreamerParameters) -> None:
        self._params = params
        super().__init__(
            {
                "store": In(pulses(row=range(frame_rows(params)), data=params.width)),
                "i": In(flow(kind=Kind, top=OFFSET_BITS)),
                "own": In(OWN),
                "call": Out(stream.Signature(CALL)),
                "reply": In(REPLY.bits),
                "o": Out(stream.Signature(beat_layout(params.width))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, kind = self._params, self.i.p.kind
        m.submodules.frame = frame = memory.Memory(
            shape=params.width, depth=frame_rows(params), init=[], attrs={"ram_style": "block"}
        )
        write, read = frame.write_port(granularity=_WORD), frame.read_port()
        head = Signal(8 * HEAD_BYTES, reset_less=True)
        self._question = question = Question(head)
        m.d.comb += copy(self.call.p, mac=question.eth.src, ip=question.ip.src, request=question.request)

        # Each pass counts the words up to the one that has byte `top`.
        self._count = count = Signal(OFFSET_BITS - 1)
        top, wait = Signal(OFFSET_BITS), Signal(range(_SETTLING))
        reading, writing, patching, sending, clear = (
            Signal(name=name) for name in ("reading", "writing", "patching", "sending", "clear")
        )
        sound = self._read(m, read, head, reading, clear)
        self._write(m, write, writing, patching, clear)
        sent = self._send(m, read, top, sending)

        def run(state: str, active: Signal, last: Any, then: str) -> None:
            with m.State(state):
                m.d.comb += active.eq(1)
                m.d.sync += count.eq(count + 1)
                with m.If(count == last):
                    m.next = f"AFTER_{state}"
            with m.State(f"AFTER_{state}"):
                m.d.sync += [count.eq(0), wait.eq(wait + 1)]
                with m.If(wait.all()):
                    m.next = then

        answer_top = Mux(kind == Kind.CALL, PAYLOAD + REPLY.size, PAYLOAD) - 1
        with m.FSM():
            with m.State("IDLE"), m.If(self.i.valid):
                m.d.comb += clear.eq(1)
                m.next = "READ"
            run("READ", reading, self.i.p.top[1:], "JUDGE")
            with m.State("JUDGE"):
                m.d.sync += top.eq(Mux(kind == Kind.PING, question.ip.length + (NETWORK - 1), answer_top))
                with m.If(~sound):
                    m.next = "DONE"
                with m.Elif(kind == Kind.CALL):
                    m.next = "CALL"
                with m.Else():
                    m.next = "WRITE"
            with m.State("CALL"):
                m.d.comb += self.call.valid.eq(1)
                with m.If(self.call.ready):
                    m.next = "WRITE"
            run("WRITE", writing, answer_top[1:], "PATCH")
            run("PATCH", patching, 0, "SEND")
            with m.State("SEND"):
                m.d.comb += sending.eq(1)
                with m.If(sent):
                    m.next = "DONE"
            with m.State("DONE"):
                m.d.comb += self.i.ready.eq(1)
                m.next = "IDLE"
        return m

    def _read(self, m: Module, port: memory.ReadPort, head: Signal, reading: Signal, clear: Signal) -> Value:
        """Fills `head` and adds up the checksums. Returns whether the frame is sound."""
        question, kind, count = self._question, self.i.p.kind, self._count
        lanes = exact_log2(self._params.width // _WORD)
        m.d.comb += port.addr.eq(count[lanes:])
        lane, offset = carried(m, count[:lanes], 1, name="lane"), carried(m, Cat(0, count), 2, name="offset")
        word = carried(m, port.data.word_select(lane, _WORD), 1, name="word")
        valid = delayed(m, reading, 2, name="has_word")
        for n in range(HEAD_BYTES // 2):
            with m.If(valid & (offset == 2 * n)):
                m.d.sync += head.word_select(n, _WORD).eq(word)

        # UDP's sum also has the addresses, the protocol and its length once more.
        calls, end = kind == Kind.CALL, carried(m, question.ip.length + NETWORK, 1, name="end")
        covered = Cat(
            (valid & (offset >= TRANSPORT) & (byte < end)).replicate(8) for byte in (offset, offset | 1)
        )
        addresses = valid & calls & (offset >= _ADDRESSES) & (offset < TRANSPORT)
        pseudo_header = carried(
            m, Mux(calls, question.udp.length + IP_PROTOCOL_UDP, 0), 1, name="pseudo_header"
        )
        transport = _sum(m, "transport_sum", Mux(addresses, word, word & covered), clear, pseudo_header)
        network = _sum(m, "network_sum", Mux(valid & _in_ip_header(offset), word, 0), clear)
        sums = Cat(network.all(), transport.all() | calls & (question.udp.checksum == 0))

        size = carried(m, self.i.p.top + 1, 1, name="size")
        rules = {
            each: carried(
                m, Cat(rule, () if each == Kind.ARP else sums), 1, name=f"{each.name.lower()}_rules"
            )
            for each, rule in question.rules(self.own, size).items()
        }
        return carried(
            m, Cat((kind == each) & rule.all() for each, rule in rules.items()).any(), 1, name="sound"
        )

    def _write(
        self, m: Module, port: memory.WritePort, writing: Signal, patching: Signal, clear: Signal
    ) -> None:
        """The answer's words, and then the IP checksum that they come to."""
        kind, store, words = self.i.p.kind, self.store, self._params.width // _WORD
        answer = self._question.answer(self.own, kind, self.reply)
        few = self._count[: (len(answer) // _WORD).bit_length()]
        it, written = (
            Signal(struct(valid=1, number=len(few), word=_WORD)),
            delayed(m, writing, 1, name="written"),
        )
        total = _sum(m, "answer_sum", Mux(written & _in_ip_header(Cat(0, it.number)), it.word, 0), clear)
        m.d.sync += it.valid.eq(writing | patching & (kind != Kind.ARP))
        with m.If(patching):
            m.d.sync += copy(it, number=_IP_CHECKSUM // 2, word=_swapped(~total))
        with m.Else():
            m.d.sync += copy(it, number=few, word=answer.word_select(few, _WORD))

        lane, row = it.number[: exact_log2(words)], it.number[exact_log2(words) :]
        m.d.comb += [
            port.addr.eq(Mux(self.i.valid, row, store.p.row)),
            port.data.eq(Mux(self.i.valid, it.word.replicate(words), store.p.data)),
            port.en.eq(Cat(store.valid | it.valid & (lane == n) for n in range(words))),
        ]

    def _send(self, m: Module, port: memory.ReadPort, top: Signal, sending: Signal) -> Value:
        """Returns whether the last beat has left the RAM's register."""
        size = exact_log2(self._params.beat_bytes)
        beats, row = channel("beats", self.o.p.shape()), Signal.like(port.addr, name="row")
        free = ~beats.valid | beats.ready
        m.d.comb += [beats.p.data.eq(port.data), port.en.eq(free)]
        with m.If(sending):
            m.d.comb += port.addr.eq(row)
            with m.If(free):
                last = row == top[size:]
                m.d.sync += [beats.valid.eq(~beats.p.last), row.eq(row + 1), beats.p.last.eq(last)]
        with m.Else():
            m.d.sync += row.eq(0)
        m.d.comb += beats.p.keep.eq(
            Mux(beats.p.last, carried(m, keep_through(top[:size]), 1, name="keep"), -1)
        )
        feed(m, staged(m, "leaving", beats, 1), self.o)
        return fire(beats) & beats.p.last


def _in_ip_header(offset: Value) -> Value:
    return (offset >= NETWORK) & (offset < TRANSPORT)


def _sum(m: Module, name: str, word: Value, clear: Value, more: Any = 0) -> Value:
    """The one's complement sum of the words since `clear`, and of `more`."""
    total = Signal(_SUM_BITS, name=name, reset_less=True)
    m.d.sync += total.eq(Mux(clear, 0, total + delayed(m, _swapped(word), 1, name=f"{name}_term")))
    return carried(
        m, fold(carried(m, total + more, 1, name=f"{name}_whole"))[:_WORD], 1, name=f"{name}_folded"
    )
