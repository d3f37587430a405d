"""cocotb tests of `attach`, which test_example.py runs. They use the example's clock and fake ports."""

from types import SimpleNamespace

import cocotb
import pytest
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge
from cocotb.types import LogicArray

from verbena.sim.errors import InputError
from verbena.sim.monitor import Monitor, ProtocolError
from verbena.testbench.sim.monitor.stories import ack, send

REQUEST, ANSWER = send(0, payload=b"hello")[1].encode(), ack(0, 1)[1].encode()


class Signal:
    def __init__(self, bits):
        self.value = LogicArray(bits)

    def __len__(self):
        return len(self.value)


def port(lanes=1, optional=("tkeep", "tready", "tuser")):
    widths = {"tdata": 8 * lanes, "tvalid": 1, "tlast": 1, "tkeep": lanes, "tready": 1, "tuser": 2}
    names = ("tdata", "tvalid", "tlast", *optional)
    return SimpleNamespace(**{name: Signal("X" * widths[name]) for name in names})


async def beat(dut, bus, **values):
    for name, bits in values.items():
        if hasattr(bus, name):
            getattr(bus, name).value = LogicArray(bits)
    await FallingEdge(dut.clk)


async def drive(dut, bus, frame, *, user="X0", last="1"):
    """Each beat first stalls, if it can. What is not kept is X, as is a byte that is None."""
    lanes = len(bus.tdata) // 8
    for at in range(0, len(frame), lanes):
        part, ends = frame[at : at + lanes], at + lanes >= len(frame)
        data = "".join("X" * 8 if byte is None else f"{byte:08b}" for byte in reversed(part))
        values = {"tdata": data.rjust(8 * lanes, "X"), "tkeep": ("1" * len(part)).rjust(lanes, "0")}
        values |= {"tvalid": "1", "tlast": last if ends else "0", "tuser": user if ends else "XX"}
        for ready in "01" if hasattr(bus, "tready") else "1":
            await beat(dut, bus, **values, tready=ready)
    await beat(dut, bus, tvalid="0")


async def attached(dut, tx, rx, **options):
    Clock(dut.clk, 8, "ns").start()
    await FallingEdge(dut.clk)
    return Monitor(collect=True).attach(dut, dut.clk, tx=tx, rx=rx, **options)


def rules(monitor):
    try:
        monitor.finish()
    except ProtocolError as error:
        return [violation.rule for violation in error.violations]
    return []


@cocotb.test
@cocotb.parametrize(shape=[(1, ()), (3, ("tkeep",)), (8, ("tkeep", "tready")), (128, ("tkeep", "tready"))])
async def any_width_gives_the_same_frames(dut, shape):
    tx, rx = port(*shape), port(*shape)
    monitor = await attached(dut, tx, rx)
    await drive(dut, rx, REQUEST)
    await drive(dut, tx, ANSWER)
    assert (rules(monitor), monitor.counts["received"], monitor.counts["sent"]) == ([], 1, 1)


@cocotb.test
async def the_error_bit_spoils_a_request_and_excuses_an_answer(dut):
    tx, rx = port(8), port(8)
    monitor = await attached(dut, tx, rx, error_bit=1)
    await drive(dut, rx, REQUEST, user="10")
    await drive(dut, tx, ANSWER[:-9], user="10")
    await drive(dut, tx, ANSWER, user="01")
    assert rules(monitor) == ["ack-corrupt"]


@cocotb.test
async def unknown_bits_and_a_frame_without_an_end_are_the_designs_fault_only(dut):
    tx, rx = port(8), port(8)
    monitor = await attached(dut, tx, rx)
    for bus in (rx, tx):
        await drive(dut, bus, [*ANSWER[:-1], None])
        await drive(dut, bus, ANSWER, last="0")
    assert rules(monitor) == ["unknown-bits", "unfinished-frame"]


@cocotb.test
async def a_reset_forgets_requests_and_parts_of_frames(dut):
    tx, rx, reset = port(8), port(8), Signal("1")
    monitor = await attached(dut, tx, rx, reset=reset, reset_level=0)
    await drive(dut, rx, REQUEST)
    await drive(dut, tx, ANSWER[:8], last="0")
    for level in "01":
        await beat(dut, SimpleNamespace(reset=reset), reset=level)
    await drive(dut, tx, ANSWER)
    assert rules(monitor) == ["ack-unreceived"]


@cocotb.test
async def the_receive_port_may_have_its_own_clock(dut):
    tx, rx, slow = port(8), port(8), SimpleNamespace(clk=dut.m_axis_tready)
    Clock(slow.clk, 22, "ns").start()
    monitor = await attached(dut, tx, rx, rx_clock=slow.clk)
    await FallingEdge(slow.clk)
    await drive(slow, rx, REQUEST)
    await drive(dut, tx, ANSWER)
    assert (rules(monitor), monitor.counts["received"]) == ([], 1)


@cocotb.test(expect_error=RuntimeError)
async def a_test_that_collects_cannot_pass_by_leaving_out_finish(dut):
    await attached(dut, tx := port(8), port(8))
    await drive(dut, tx, ANSWER)


@cocotb.test
async def bad_ports_are_refused_with_their_cause(dut):
    usual = {"tx": "m_axis", "rx": "s_axis"}
    for options, cause in (
        ({"tx": "m_axi"}, "responder has no signal m_axi_tdata"),
        ({"tx": SimpleNamespace(**vars(port()) | {"tdata": Signal("000")})}, "tdata has 3 bits"),
        ({"tx": SimpleNamespace(**vars(port()) | {"tkeep": Signal("00")})}, "tkeep has 2 bits"),
        ({"tx": port(), "error_bit": 2}, "tuser has 2 bits"),
        ({"error_bit": 0}, "neither port has a tuser"),
        ({"reset": "rst"}, "reset is 'rst'"),
        ({"reset_level": 2}, "reset_level is 2"),
    ):
        with pytest.raises(InputError, match=cause):
            Monitor().attach(dut, dut.clk, **usual | options)
    with pytest.raises(InputError, match="already attached"):
        Monitor().attach(dut, dut.clk, **usual).attach(dut, dut.clk, **usual)
