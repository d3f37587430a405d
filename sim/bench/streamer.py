"""Measures the streamer, with an RTL HCA as its server."""

import random
from dataclasses import dataclass
from typing import Any

from verbena.models.spec import headers as h
from verbena.models.spec.presets import MAX_MTU, Parameters
from verbena.sim.engines import FRAME_OVERHEAD_BYTES
from verbena.sim.errors import WaitError
from verbena.sim.streamer import Server
from verbena.sim.testbed import Testbed

_RING_BYTES = 2 << 20
"""Small enough to wrap in a run, so the READs of what is free are part of the figure."""
_EVERY_PACKET = h.ETH.size + h.IPV4.size + h.UDP.size + h.BTH.size + h.ICRC_BYTES + FRAME_OVERHEAD_BYTES


@dataclass(frozen=True)
class StreamPlan:
    params: Parameters
    size: int = 4096
    """Of each frame: at most a message, or whole ones."""
    frames: int = 1200
    message_bytes: int = 4096
    sends: bool = False
    delay_ns: float = 0
    buffer_kib: int | None = None

    @property
    def wire_limit_gbps(self) -> float:
        """With the wire full of these messages and nothing else."""
        message = min(self.size, self.message_bytes)
        packets = -(-message // MAX_MTU)
        once = h.IMMDT.size + h.RETH.size * (not self.sends)
        return self.params.link_gbps * message / (message + once + packets * _EVERY_PACKET)


@dataclass(frozen=True)
class StreamResult:
    goodput_gbps: float = 0
    wire_fraction: float = 0
    error: str | None = None


def run(plan: StreamPlan) -> StreamResult:
    """The rate at which the server takes the last three quarters of the frames. It checks every byte."""
    choose = random.Random(0)
    frames, times = [choose.randbytes(plan.size) for _ in range(plan.frames)], []
    with Testbed("rtl", plan.params) as testbed:
        sized: dict[str, Any] = {"buffer_kib": plan.buffer_kib} if plan.buffer_kib else {}
        streamer, node = testbed.add_streamer(**sized), testbed.add_node()
        testbed.connect(streamer, node, delay_ns=plan.delay_ns)
        server = Server(node, streamer)
        try:
            server.connect(ring_bytes=_RING_BYTES, message_bytes=plan.message_bytes, sends=plan.sends)
            for frame in frames:
                streamer.offer(frame)
            for due in enumerate(frames):
                if server.recv() != due:
                    return StreamResult(error=f"frame {due[0]} is not as it was sent")
                times.append(testbed.now_ns)
        except WaitError as error:
            return StreamResult(error=str(error))
    steady = times[plan.frames // 4 :]
    gbps = 8 * plan.size * (len(steady) - 1) / (steady[-1] - steady[0])
    return StreamResult(gbps, gbps / plan.wire_limit_gbps)
