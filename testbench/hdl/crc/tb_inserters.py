"""The ICRC and VCRC inserters, against the wire library."""

import random
from itertools import product

import cocotb

from verbena.models.golden.link.packets import sealed
from verbena.models.spec.headers import ICRC_BYTES, VCRC_BYTES, Framing
from verbena.testbench.hdl.link import frames, rig
from verbena.testbench.hdl.link.streams import PATTERNS, at_every_width, half, never
from verbena.testbench.runner import Bench

BENCHES = [Bench(rig.design, name="rig")]


async def insert(block, cases, crc_bytes, *, phases=1):
    """Blanks the CRC of each pair of a frame and its sideband, and expects it back under every pattern."""
    blanked = [(frame[:-crc_bytes] + bytes(crc_bytes), extra) for frame, extra in cases]
    for idle, stall, gaps in [*product(PATTERNS, PATTERNS, [True]), (half, half, False)]:
        received = []
        sink = cocotb.start_soon(block.receive(received, stall))
        ends = await block.send(blanked, idle, fill=bytes, gaps=gaps, held=True, ready=True)
        await block.drain()
        sink.cancel()
        for got, (frame, _) in zip(received, cases, strict=True):
            assert got.data == frame, f"{block.name}, {len(frame)} bytes, {idle.__name__}, {stall.__name__}"
        if idle is never or not gaps:
            assert not any(got.gaps for got in received)
        if idle is stall is never:
            rewinds = (block.size * phases // 4).bit_length() - 1
            assert [got.last_cycle for got in received] == [end + 2 + -(-rewinds // 2) for end in ends]
            cycles = received[-1].last_cycle - received[0].first_cycle + 1
            assert cycles == block.count_beats(frame for frame, _ in cases)


async def insert_icrc(block, framings):
    # Packets are padded to words, so a quarter of the payload lengths give every frame length.
    sizes = [size - random.randrange(4) for size in range(4, 4 * block.size + 4, 4)]
    shapes = frames.shapes(framings)
    packets = [frames.packet(*shape, size) for shape in shapes for size in [0, *sizes]]
    packets.append(frames.packet(*random.choice(shapes), 1024))
    cases = [
        (
            packet.encode()[: -VCRC_BYTES if "lrh" in packet else None],
            packet.framing | ("vlan" in packet) << 3,
        )
        for packet in random.sample(packets, len(packets))
    ]
    await insert(block, cases, ICRC_BYTES, phases=len({len(frame) % 4 for frame, _ in cases}))


@cocotb.test()
async def icrc_of_all_framings(dut):
    await at_every_width(dut, "icrc", lambda block: insert_icrc(block, Framing))


@cocotb.test()
async def icrc_of_one_link_layer(dut):
    await at_every_width(dut, "narrowed_icrc", lambda block: insert_icrc(block, rig.NARROWED[block.width]))


@cocotb.test()
async def vcrc_of_every_length(dut):
    async def test(block):
        bodies = [random.randbytes(size) for size in [*range(4, 4 * block.size + 4, 4), 1024]]
        cases = [(sealed(body, inverted=bad), bad) for body in bodies for bad in (False, True)]
        await insert(block, random.sample(cases, len(cases)), VCRC_BYTES)

    await at_every_width(dut, "vcrc", test)
