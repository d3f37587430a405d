"""The link layer that the HCA and the switch share, against the golden one."""

import random

import cocotb

from verbena.models.golden.link.credits import MODULUS
from verbena.models.golden.link.packets import flow_control
from verbena.models.spec import port as p
from verbena.models.spec.port import BLOCK_BYTES, MANAGEMENT_VL, MAX_CREDITS, FlowOp, PortState
from verbena.testbench.hdl.link.ib import rig
from verbena.testbench.hdl.link.ib.twin import SETTLING_CYCLES, on_every_port
from verbena.testbench.hdl.link.streams import PATTERNS, cycle, half, never
from verbena.testbench.runner import Bench
from verbena.testbench.switch.frames import LARGEST, SMALLEST, changed

BENCHES = [Bench(rig.design, "ib10", name="rig")]


def some_size(most):
    return 4 * random.randint(3, most // 4) + 2


def with_a_flipped_bit(frame, start=0):
    return (int.from_bytes(frame, "little") ^ 1 << random.randrange(8 * start, 8 * len(frame))).to_bytes(
        len(frame), "little"
    )


async def grant(twin, vl, blocks):
    await twin.receive(
        flow_control(vl, twin.model.receivers[vl].abr, (twin.model.senders[vl].fctbs + blocks) % MODULUS)
    )


@cocotb.test()
async def the_vcrc_is_checked_at_every_length(dut):
    async def test(twin):
        await twin.bring_up(vls=1)
        for size in [*range(SMALLEST, 3 * twin.size + 8, 4), LARGEST]:
            packet, idle = twin.packet(size), random.choice(PATTERNS)
            for frame in (packet, with_a_flipped_bit(packet, size - 2), with_a_flipped_bit(packet, 8)):
                await twin.receive(frame, idle=idle)
            await twin.pins.cycles(SETTLING_CYCLES)
            await twin.free(twin.held)
        assert 2 * twin.model.counters["port_rcv_packets"] == twin.model.counters["port_rcv_errors"]

    await on_every_port(dut, test)


@cocotb.test()
async def the_vcrc_is_made_at_every_length(dut):
    async def test(twin):
        await twin.bring_up()
        for stall in (never, half):
            twin.stall = stall()
            for size in [*range(SMALLEST, 3 * twin.size + 8, 4), LARGEST]:
                assert await twin.offer([MANAGEMENT_VL], size, bad=random.random() < 0.3) == MANAGEMENT_VL

    await on_every_port(dut, test)


@cocotb.test()
async def the_smallest_packets_fill_every_buffer(dut):
    """They come at a beat a cycle, so each is judged before the last has been counted."""

    async def test(twin):
        await twin.bring_up()
        for vl in twin.vls:
            packet = twin.packet(SMALLEST, vl)
            for _ in range(twin.model.receivers[vl].window + 2):
                await twin.receive(packet)
        counters = twin.model.counters
        assert (counters["excessive_buffer_overrun_errors"], counters["VL15_dropped"]) == (
            2 * twin.model.vls,
            2,
        )
        await twin.compare()
        await twin.free(random.sample(twin.held, 100))

    await on_every_port(dut, test)


@cocotb.test()
async def buffers_follow_random_arrivals(dut):
    """Good, corrupt and unsound packets and flow control, into a few buffers that are often full."""

    def frame_for(twin, vl):
        packet = twin.packet(some_size(random.choice((30, 200, 12 * twin.size))), vl)
        update = flow_control(vl, random.randrange(MODULUS), 0, random.randrange(3))
        unsound = random.choice([{"lver": 1}, {"vl": 14}, {"pkt_len": 2}, {"pkt_len": 1056}])
        faults = [
            packet[: random.randrange(1, len(packet))],
            packet + random.randbytes(random.randint(1, 2 * twin.size)),
            with_a_flipped_bit(packet),
            changed(packet, **unsound),
            update,
            with_a_flipped_bit(update),
        ]
        return random.choice(faults) if random.random() < 0.4 else packet

    async def test(twin):
        await twin.bring_up()
        vls = [0, twin.model.vls - 1, twin.model.vls - 1, MANAGEMENT_VL]
        for idle in (never, never, half, never, never, never):
            for _ in range(100):
                await twin.receive(frame_for(twin, random.choice(vls)), bad=random.random() < 0.05, idle=idle)
            await twin.compare()
            await twin.free(random.sample(twin.held, len(twin.held) // 8))
            await twin.compare()
        assert twin.model.counters["excessive_buffer_overrun_errors"]

    await on_every_port(dut, test)


@cocotb.test()
async def the_vls_in_use_share_the_buffer(dut):
    async def test(twin):
        for vls in (1, 2, 4, 8, 15, 3):
            await twin.bring_up(vls=vls)
            await twin.write(p.PORT_CONTROL, vls=1)  # It is too late for that.
            for vl in range(16):
                await twin.receive(twin.packet(BLOCK_BYTES + 2, vl))
            await twin.compare()
            await twin.free(twin.held)
            await twin.set_link(False)

    await on_every_port(dut, test)


@cocotb.test()
async def packets_of_an_old_share_leave_no_room(dut):
    """One lies in a VL that is no longer in use."""

    async def test(twin):
        await twin.bring_up()
        await twin.receive(twin.packet(SMALLEST, twin.model.vls - 1))
        await twin.compare()
        await twin.set_link(False)
        await twin.bring_up(vls=1)
        for _ in range(2):
            for vl in twin.vls:
                await twin.receive(twin.packet(SMALLEST, vl))
            await twin.compare()
            await twin.free(twin.held)
            await twin.compare()
        assert twin.model.counters["excessive_buffer_overrun_errors"] == (twin.shape.lanes > 1)

    await on_every_port(dut, test)


@cocotb.test()
async def credits_and_tables_decide_what_is_sent(dut):
    async def test(twin):
        lanes, refused = twin.shape.lanes, 0
        await twin.bring_up(mtu=1, high_limit=random.randrange(2))
        for register, share in ((p.ARBITRATE_LOW, 1), (p.ARBITRATE_HIGH, 0.2)):
            for word in range(twin.shape.entries):
                weight = random.randint(1, 6) * (random.random() < share)
                await twin.write(register, word, vl=(word + (share < 1)) % lanes, weight=weight)
        twin.stall = half()
        for _ in range(250):
            if random.random() < 0.4:
                await grant(twin, random.randrange(lanes), random.choice((-1, 5, 6, 7, 12, 20)))
            waiting = [vl for vl in twin.vls if random.random() < (0.1 if vl == MANAGEMENT_VL else 0.7)]
            await twin.pins.cycles(SETTLING_CYCLES)
            refused += await twin.offer(waiting, some_size(3 * BLOCK_BYTES)) is None
        assert 0 < refused < 220

    await on_every_port(dut, test)


@cocotb.test()
async def credits_wrap_and_cover_the_largest_packet(dut):
    async def test(twin):
        await twin.bring_up()
        vl = twin.model.vls - 1
        # At 64 bits the largest packets would take long to wrap the counters.
        grants = (65, 66, MAX_CREDITS + 1, 131, 132) + (MAX_CREDITS, 2000) * (twin.size == BLOCK_BYTES)
        for blocks in grants:
            await grant(twin, vl, blocks)
            await twin.pins.cycles(SETTLING_CYCLES)
            for _ in range(blocks // 66 * (blocks <= MAX_CREDITS)):
                assert await twin.offer([vl], LARGEST) == vl
            assert await twin.offer([vl], LARGEST) is None

    await on_every_port(dut, test)


@cocotb.test()
async def flow_control_comes_when_it_is_due(dut):
    async def test(twin):
        vls, repeat = range(twin.shape.lanes), rig.UPDATE_CYCLES * p.REPEAT_NS // p.UPDATE_NS

        async def during(cycles):
            before = len(twin.updates)
            await twin.pins.cycles(cycles)
            return twin.updates[before:]

        async def told(cycles):
            return sorted((update.vl, update.op) for _, update in await during(cycles))

        assert not await told(2 * rig.UPDATE_CYCLES)
        twin.model.set_link(True)
        twin.pins.link_up.set(1)
        assert await told(40) == [(vl, FlowOp.INIT) for vl in vls]
        await twin.write(p.PORT_MOVE, state=PortState.ARMED)
        assert await told(40) == [(vl, FlowOp.NORMAL) for vl in vls]
        repeats = await during(2 * repeat)
        for vl in vls:
            first, second = (at for at, update in repeats if update.vl == vl)
            assert abs(second - first - repeat) <= len(vls)

        # A sixteenth of the buffer is told at once, and less only at the next update.
        receiver, waits = twin.model.receivers[0], {}
        step = max(receiver.window // 16, 8)
        for moved in (step, step - 1):
            for _ in range(8):
                await twin.pins.cycles(random.randrange(rig.UPDATE_CYCLES))
                await twin.receive(flow_control(0, receiver.abr + moved, 0))
                since = cycle()
                updates = await during(rig.UPDATE_CYCLES + 2 * SETTLING_CYCLES + len(vls))
                at = min(at for at, update in updates if (update.vl, update.fccl) == (0, receiver.fccl))
                waits.setdefault(moved, []).append(at - since)
        assert sorted(waits[step])[-2] <= 2 * SETTLING_CYCLES < max(waits[step - 1])  # One may meet a repeat.

    await on_every_port(dut, test)


@cocotb.test()
async def the_links_death_ends_a_packet_and_all_credits(dut):
    """The PHY gives no last beat."""

    async def test(twin):
        await twin.bring_up()
        await grant(twin, 0, 1000)
        await twin.pins.cycles(SETTLING_CYCLES)
        assert await twin.offer([0], SMALLEST) == 0
        await twin.compare()
        await twin.receive(twin.packet(1022)[: 10 * BLOCK_BYTES + twin.size], bad=True, dies=True)
        await twin.receive(twin.packet(SMALLEST))
        await twin.compare()
        await twin.bring_up()
        assert await twin.offer([0], SMALLEST) is None
        await twin.receive(twin.packet(SMALLEST))

    await on_every_port(dut, test)
