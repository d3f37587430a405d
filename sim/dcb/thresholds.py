"""How a receive buffer is divided, so that its lossless lanes never find it full. See docs/dcb.md."""

import math
from dataclasses import dataclass

from verbena.models.spec.ethernet import BUFFER, QUANTUM_BITS
from verbena.models.spec.port import BLOCK_BYTES
from verbena.models.spec.presets import MAX_FRAME_BYTES, MAX_MTU
from verbena.sim.dcb.classes import Classes

NS_PER_METRE = 5.0
DEFAULT_ALPHA = 2.0

_GAP_BYTES = 24
"""The FCS, the preamble and the gap, which take time on the wire and no room in the buffer."""
_WORST_FRAME_BYTES = BLOCK_BYTES + 1
"""It takes two blocks, and no frame fills a buffer faster."""
_PAUSE_WIRE_BYTES = 84
_RESPONSE_QUANTA = {10: 67, 25: 80, 40: 118, 50: 147, 100: 394, 200: 453, 400: 905}
"""How long IEEE 802.3 lets a port go on starting frames, by its rate in Gb/s."""
_NOTICE_CYCLES = 32
"""From a frame's last beat to the start of the pause that it causes, or to the first drop."""
_OBEY_CYCLES = 48
_HCA_BEATS = 64
"""What an HCA has between its choice of a lane and the MAC. A beat brings a block at most."""
_OUTPUT_QUEUE_BYTES = 8192
_MAC_BYTES = 256
"""What the MAC at each end may have taken, and not yet sent."""
_MOST_BLOCKS = BUFFER.record["shared"].mask - 1


@dataclass(frozen=True)
class Link:
    """All that headroom depends on."""

    gbps: float
    delay_ns: float
    clock_mhz: float
    mtu: int

    @property
    def frame_blocks(self) -> int:
        return blocks(self._frame_bytes)

    @property
    def headroom_blocks(self) -> int:
        """What a lossless lane may gain from just below its limit, if nothing leaves it meanwhile."""
        ours_under_way = self._frame_bytes + _GAP_BYTES + _PAUSE_WIRE_BYTES
        cable = 2 * self.delay_ns * self.gbps / 8
        until_heard = _worst_blocks(self._wire_bytes(_NOTICE_CYCLES) + ours_under_way + cable)
        return self.frame_blocks + until_heard + self._response_blocks + 2 * _worst_stored(_MAC_BYTES)

    @property
    def overshoot_blocks(self) -> int:
        """The same for a lossy lane: the frame that crosses the limit, and those let in before that shows."""
        return 2 * self.frame_blocks + _worst_blocks(self._wire_bytes(_NOTICE_CYCLES))

    @property
    def _response_blocks(self) -> int:
        """What the slowest kind of peer sends once the pause has reached it."""
        allowed = (quanta for gbps, quanta in _RESPONSE_QUANTA.items() if gbps >= self.gbps)
        quanta = next(allowed, _RESPONSE_QUANTA[400] * self.gbps / 400)
        obeying = _worst_blocks(self._wire_bytes(_OBEY_CYCLES))
        standard = _worst_blocks(quanta * QUANTUM_BITS / 8) + self.frame_blocks
        hca = obeying + _HCA_BEATS + 2 * self.frame_blocks
        switch = obeying + _worst_stored(_OUTPUT_QUEUE_BYTES)
        return max(standard, hca, switch)

    @property
    def _frame_bytes(self) -> int:
        return self.mtu + MAX_FRAME_BYTES - MAX_MTU

    def _wire_bytes(self, cycles: int) -> float:
        return cycles * self.gbps * 125 / self.clock_mhz


@dataclass(frozen=True)
class Thresholds:
    """How a port's receive buffer is divided, in bytes. The dicts have the lanes that are in use."""

    classes: Classes
    """As fitted to the build."""
    buffer: int
    headroom: int
    """What each lossless lane needs above its limit."""
    shared: int
    reserved: dict[int, int]
    alpha: dict[int, float]
    """A lane's limit is `reserved`, and `alpha` times what all lanes leave of `shared`."""
    resume: int
    """How far below its limit a lane must fall to be resumed."""
    warnings: tuple[str, ...] = ()

    @property
    def xoff(self) -> dict[int, int]:
        """What each lane holds when it starts to pause or to drop, while the others are empty."""
        return {
            lane: _alone(reserved // BLOCK_BYTES, self.alpha[lane], self.shared // BLOCK_BYTES) * BLOCK_BYTES
            for lane, reserved in self.reserved.items()
        }


def divide(
    classes: Classes, buffer_kib: int, link: Link, xoff: int | None, alpha: float | None
) -> Thresholds:
    """Sets aside all that each lane can take once nothing is left of `shared`, and shares out the rest.

    So whatever the lanes do, their sum fits, and none can take another's headroom.
    """
    lanes, lossless = classes._used, classes._lossless_lanes
    fixed = {} if xoff is None else dict.fromkeys(lossless, blocks(xoff))
    above = sum(link.headroom_blocks if lane in lossless else link.overshoot_blocks for lane in lanes)
    # A lane always takes its first frame, so its limit is never below one block.
    needed = above + sum(fixed.get(lane, 1) for lane in lanes)
    size = blocks(buffer_kib * 1024)
    spare = max(size - needed, 0)
    extra = min(2 * link.frame_blocks - 1, spare // len(lanes))
    reserved = {lane: fixed.get(lane, 1 + extra) for lane in lanes}
    shared = min(spare - extra * (len(lanes) - len(fixed)), _MOST_BLOCKS)
    alphas = {lane: alpha or (0 if lane in fixed else DEFAULT_ALPHA) for lane in lanes}
    lowest = min((_alone(reserved[lane], alphas[lane], shared) for lane in lossless), default=0)
    warnings = []
    if lossless and needed > size:
        cause = "a shorter cable, a smaller MTU, fewer lossless lanes or a larger buffer"
        if fixed and above + len(lanes) <= size:
            most = (size - above - len(lanes) + len(fixed)) // len(fixed) * BLOCK_BYTES
            cause = f"an xoff of at most {most:,}"
        warnings.append(
            f"at {link.gbps:g} Gb/s over {link.delay_ns / NS_PER_METRE:g} m with an MTU of {link.mtu}, each "
            f"lossless lane needs {link.headroom_blocks * BLOCK_BYTES:,} bytes of headroom and all lanes "
            f"{needed * BLOCK_BYTES:,}, but the buffer has {size * BLOCK_BYTES:,}; it takes {cause}"
        )
    return Thresholds(
        classes,
        buffer=size * BLOCK_BYTES,
        headroom=link.headroom_blocks * BLOCK_BYTES,
        shared=shared * BLOCK_BYTES,
        reserved={lane: count * BLOCK_BYTES for lane, count in reserved.items()},
        alpha=alphas,
        resume=min(2 * link.frame_blocks, lowest // 2) * BLOCK_BYTES,
        warnings=tuple(warnings),
    )


def blocks(size: float) -> int:
    return math.ceil(size / BLOCK_BYTES)


def _worst_blocks(wire_bytes: float) -> int:
    """The most that frames can bring in the time of so many bytes."""
    return 2 * math.ceil(wire_bytes / (_WORST_FRAME_BYTES + _GAP_BYTES))


def _worst_stored(queue_bytes: int) -> int:
    """The most that a sender's queue can bring."""
    return 2 * math.ceil(queue_bytes / _WORST_FRAME_BYTES)


def _alone(reserved: int, alpha: float, shared: int) -> int:
    """The least holding that is at its own limit."""
    return max(reserved, math.floor((reserved + alpha * shared - 1) / (1 + alpha)) + 1)
