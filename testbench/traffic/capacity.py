"""Shows that traffic has leaked nothing inside the HCAs, by measuring them against a fresh pair."""

from functools import cache

import numpy as np

from verbena.models.spec import registers
from verbena.models.spec.codes import WrOpcode
from verbena.testbench.hca.rig import rigged

_MTU = 1024
_MESSAGES = 16
_TOLERANCE = 1.15
"""The bus stalls at random, so no two transfers take quite the same time."""


def check_capacity(rig):
    """Needs two nodes of the same engine, with a sound wire and a few free QPs."""
    fresh = _fresh(rig.tb.engine, rig.params, rig.tb.bus)
    for lane, ((held, ns), (fresh_held, fresh_ns)) in enumerate(zip(_measure(rig), fresh, strict=True)):
        assert held == fresh_held, f"lane {lane} buffers {held} bytes, and {fresh_held} on fresh HCAs"
        limit = fresh_ns * _TOLERANCE + rig.quiet_ns
        assert ns <= limit, f"a transfer on lane {lane} takes {ns:.0f} ns, and {fresh_ns:.0f} on fresh HCAs"


@cache
def _fresh(engine, params, bus):
    with rigged(engine, params, rtl="" if engine == "model" else "ab", watched=False, bus=bus) as rig:
        return _measure(rig)


def _measure(rig):
    size, results = 2 * 1024 * rig.params.tx_buffer_kib, []
    for lane in range(rig.params.lanes):
        ends = rig.pair(2 * size, lane=lane, path_mtu=_MTU, timeout=8)
        results.append((_held(rig, ends, lane, size), _transfer_ns(rig, ends, size)))
    return results


def _held(rig, ends, lane, size):
    """The bytes that each end's paused lane takes in: they alone miss a later change to their source."""
    beat = rig.params.beat_bytes
    length = size - beat
    for end in ends:
        end.node.driver.write(registers.LANE_PAUSE, lanes=1 << lane)
        end.data[:size] = 0
        # A packet that does not start on a beat takes up one more, so the alignment must not vary.
        end.write(length, at=-end.mr.addr % beat, to=size)
    rig.tb.run(4 * rig.quiet_ns + rig.cycles_ns(size / beat) / (1 - rig.tb.bus.stall))
    for end in ends:
        end.data[:size] = 1
        end.node.driver.write(registers.LANE_PAUSE, lanes=0)
    for end in ends:
        end.succeed()
    return [length - int(np.count_nonzero(end.peer.data[size:][:length])) for end in ends]


def _transfer_ns(rig, ends, size):
    """WRITEs, SENDs and READs, both ways at the full rate."""
    length, start = size // _MESSAGES, rig.tb.now_ns
    opcodes = [WrOpcode.RDMA_WRITE, WrOpcode.SEND, WrOpcode.RDMA_READ, WrOpcode.RDMA_READ] * (_MESSAGES // 4)
    for end in ends:
        for at, opcode in zip(range(0, size, length), opcodes, strict=True):
            if opcode is WrOpcode.SEND:
                end.peer.receive(length, size + at)
            places = (size + at, at) if opcode is WrOpcode.RDMA_READ else (at, size + at)
            end.qp.post_send(end.wr(opcode, length, *places))
    for end in ends:
        end.succeed(_MESSAGES + _MESSAGES // 4)
    return rig.tb.now_ns - start
