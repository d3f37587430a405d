"""The crossings, against a MAC on clocks of its own: faster at 512 bits, and barely slower at 64."""

import random
from itertools import count

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotb.utils import get_sim_time

from verbena.hdl.link.crossing import RX_BEATS
from verbena.sim.engines import wire_ns
from verbena.sim.generate.integration import crossing_design
from verbena.testbench.runner import Bench, params, start

MAC_PERIODS_PS = {512: (3102, 3104), 64: (6398, 6402)}
"""Transmit and receive. One is always faster than the port's."""
MAC_AHEAD_BYTES = 256

BENCHES = [
    Bench(crossing_design, "roce100", skip=["link_*"]),
    Bench(crossing_design, "ib10", only=["link_*", "frames_*"]),
]


class Side:
    """One stream's pins. What it has seen is in `frames`, each with the `tuser` of its last beat."""

    def __init__(self, dut, prefix, clock):
        for name in ("data", "keep", "last", "user", "valid", "ready"):
            setattr(self, name, getattr(dut, f"{prefix}_t{name}", None))
        self.edge, self.size = RisingEdge(clock), params().beat_bytes
        self.frames, self.part, self.gaps = [], b"", 0

    async def send(self, frame, user=0, *, beats=None):
        """Bytes outside `keep` are noise. With `beats`, the frame is left unfinished."""
        for at in range(0, len(frame), self.size)[:beats]:
            part, last = frame[at : at + self.size], at + self.size >= len(frame)
            self.data.value = int.from_bytes(part + random.randbytes(self.size - len(part)), "little")
            self.keep.value, self.last.value, self.user.value = (1 << len(part)) - 1, last, user * last
            self.valid.value = 1
            await self.edge
            while self.ready is not None and not self.ready.value:
                await self.edge
        self.valid.value = 0

    def sample(self):
        """Takes the beat on offer, if there is one, and gives its length."""
        if not self.valid.value:
            self.gaps += bool(self.part)
            return 0
        length = int(self.keep.value).bit_count()
        self.part += int(self.data.value).to_bytes(self.size, "little")[:length]
        if self.last.value:
            self.frames.append((self.part, int(self.user.value)))
            self.part = b""
        return length

    async def listen(self):
        while True:
            await self.edge
            self.sample()

    async def transmit(self):
        """As a MAC does: at the wire's rate, after taking a little ahead. `idle_ns` is the wire's."""
        byte_ns, free_ns, self.idle_ns = 8 / params().link_gbps, 0, 0
        while True:
            self.ready.value = ready = free_ns - get_sim_time("ns") < MAC_AHEAD_BYTES * byte_ns
            await self.edge
            if ready and (length := self.sample()):
                now = get_sim_time("ns")
                self.idle_ns += max(now - free_ns, 0) if free_ns else 0
                free_ns = max(free_ns, now) + length * byte_ns
                if not self.part:
                    whole = len(self.frames[-1][0])
                    free_ns += wire_ns(whole, params()) - whole * byte_ns


async def rig(dut):
    """The port's and the MAC's side of the way out, and the MAC's and the port's of the way in."""
    scale = 156.25 / params().clock_mhz if params().width == 64 else 1
    for clock, period in zip((dut.tx_clk, dut.rx_clk), MAC_PERIODS_PS[params().width], strict=True):
        Clock(clock, 2 * round(period * scale / 2), "ps", impl="gpi").start()
    clocks = {
        "s_axis_tx": dut.clk,
        "m_axis_mac_tx": dut.tx_clk,
        "s_axis_mac_rx": dut.rx_clk,
        "m_axis_rx": dut.clk,
    }
    sides = [Side(dut, prefix, clock) for prefix, clock in clocks.items()]
    await start(dut)
    await ClockCycles(dut.clk, 8)
    cocotb.start_soon(sides[1].transmit())
    cocotb.start_soon(sides[3].listen())
    return sides


def assorted():
    size = params().beat_bytes
    lengths = [*range(14, 66), *(random.randint(60, 20 * size) for _ in range(30)), 4200]
    return [(random.randbytes(n), random.getrandbits(1 + params().infiniband)) for n in lengths]


def padded(frame):
    return frame if params().infiniband else frame.ljust(60, b"\0")


@cocotb.test()
async def frames_leave_whole_and_without_gaps_however_they_are_spaced(dut):
    port, mac, _, _ = await rig(dut)
    for frame, user in (frames := assorted()):
        await port.send(frame, user)
        await ClockCycles(dut.clk, random.choice([0, random.randrange(24)]))
    await ClockCycles(dut.clk, 40)
    assert mac.frames == [(padded(frame), user) for frame, user in frames]
    assert mac.gaps == 0


@cocotb.test()
async def frames_arrive_whole(dut):
    _, _, mac, port = await rig(dut)
    for frame, user in (frames := assorted()):
        await mac.send(frame, user)
        await ClockCycles(dut.rx_clk, random.randrange(3))
    await ClockCycles(dut.clk, 200)
    assert port.frames == frames


@cocotb.test()
async def a_busy_port_keeps_the_wire_full(dut):
    port, mac, _, _ = await rig(dut)
    for length in [4170] * 4 + [62] * 40 + [4170, 62] * 4 + [330] * 20:
        await port.send(bytes(length))
    await ClockCycles(dut.clk, 40)
    assert (len(mac.frames), mac.gaps, mac.idle_ns) == (72, 0, 0)


@cocotb.test()
async def a_frame_that_overflows_is_dropped_or_marked_and_counted(dut):
    _, _, mac, port = await rig(dut)
    overflows = 0

    async def watch():
        nonlocal overflows
        while True:
            await mac.edge
            overflows += int(dut.rx_overflow.value)

    cocotb.start_soon(watch())
    sent = []
    for number in count():
        sent.append(number.to_bytes(4) + random.randbytes(random.randint(56, 200)))
        await mac.send(sent[-1])
        if overflows >= 40:
            break
        assert number < 10 * RX_BEATS
    await ClockCycles(dut.clk, RX_BEATS + 20)
    good = [frame for frame, bad in port.frames if not bad]
    assert good == [frame for frame in sent if frame in set(good)]
    assert len(sent) - len(good) == overflows
    assert 0 < len(port.frames) - len(good) < overflows
    await mac.send(sent[0])
    await ClockCycles(dut.clk, 20)
    assert port.frames[-1] == (sent[0], 0)


async def pulse(reset, clock, cycles):
    reset.value = 1
    await ClockCycles(clock, cycles)
    reset.value = 0


@cocotb.test()
async def a_senders_reset_ends_its_frame_as_bad_and_spares_the_next(dut):
    port_tx, mac_tx, mac_rx, port_rx = await rig(dut)
    first, second = random.randbytes(8000), random.randbytes(500)
    for source, sink, reset, clock in (
        (port_tx, mac_tx, dut.rst, dut.clk),
        (mac_rx, port_rx, dut.rx_rst, dut.rx_clk),
    ):
        for beats in (1, 5, *range(100, 108)):  # With the last of these, the way out is full or nearly.
            await source.send(first, beats=beats)
            await pulse(reset, clock, 1)
            await source.send(second)
            await ClockCycles(dut.clk, 60)
            (cut, bad), after = sink.frames
            assert (cut[: -sink.size], bad, after) == (first[: beats * sink.size], 1, (second, 0))
            sink.frames.clear()


@cocotb.test()
async def a_mac_that_is_reset_gets_only_whole_frames_afterwards(dut):
    port, mac, _, _ = await rig(dut)
    first, second = random.randbytes(4000), random.randbytes(500)
    for cycles in (1, 20, 100):
        sending = cocotb.start_soon(port.send(first))
        await ClockCycles(dut.clk, 30)
        await pulse(dut.tx_rst, dut.tx_clk, cycles)
        assert mac.part
        mac.part = b""
        await sending
        await port.edge
        await port.send(second)
        await ClockCycles(dut.clk, 40)
        assert mac.frames == [(second, 0)]
        mac.frames.clear()


@cocotb.test()
async def link_signals_cross(dut):
    await rig(dut)
    for up, enable in ((1, 0), (0, 1)):
        dut.mac_link_up.value, dut.link_enable.value = up, enable
        await ClockCycles(dut.clk, 4)
        assert (dut.link_up.value, dut.mac_link_enable.value) == (up, enable)
