"""A cocotb test of responder.v. The bench only sends: all the checking is the monitor's."""

import random
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge

from verbena.models.wire import Framing, Packet
from verbena.sim.monitor import Monitor

WRITE_ONLY, QP, FIRST_PSN = 0x0A, 0x11, 0xFFFFFC
ADDRESSES = {
    "eth_src": 0x020000000002,
    "eth_dst": 0x020000000001,
    "ipv4_src": 0xC0000202,
    "ipv4_dst": 0xC0000201,
}


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def writes_with_loss_and_damage(dut: Any) -> None:
    await start(dut)
    with Monitor(pcap="port.pcap") as monitor:
        monitor.attach(dut, dut.clk, tx="m_axis", rx="s_axis", reset=dut.rst)

        for frame in (
            *(write(0), write(1)),
            write(1),  # a duplicate
            *(write(3), write(4)),  # 2 is lost, so one NAK is due
            *(write(2), write(3), write(4)),
            damaged(write(5)),  # silence is due
            *(write(5), write(6)),
        ):
            await send(dut, frame)
        await ClockCycles(dut.clk, 300)

    assert monitor.counts["sent"] == 9


def write(number: int) -> bytes:
    """Any source of frames will do. This one is Verbena's wire library."""
    payload, psn = bytes(range(5 + number)), (FIRST_PSN + number) % 2**24
    fields = {"dest_qp": QP, "psn": psn, "ack_req": 1, "dma_len": len(payload), "payload": payload}
    return Packet.build(Framing.ROCE_V2_IPV4, WRITE_ONLY, **ADDRESSES, **fields).encode()


def damaged(frame: bytes) -> bytes:
    return frame[:-8] + bytes([frame[-8] ^ 1]) + frame[-7:]


async def start(dut: Any) -> None:
    dut.rst.value, dut.s_axis_tvalid.value, dut.m_axis_tready.value = 1, 0, 0
    Clock(dut.clk, 8, "ns").start()
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0
    cocotb.start_soon(stall(dut))


async def stall(dut: Any) -> None:
    while True:
        dut.m_axis_tready.value = random.random() < 0.7
        await RisingEdge(dut.clk)


async def send(dut: Any, frame: bytes) -> None:
    for at, byte in enumerate(frame, 1):
        dut.s_axis_tdata.value, dut.s_axis_tlast.value, dut.s_axis_tvalid.value = byte, at == len(frame), 1
        await RisingEdge(dut.clk)
        while not dut.s_axis_tready.value:
            await RisingEdge(dut.clk)
    dut.s_axis_tvalid.value = 0
