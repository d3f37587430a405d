"""Hostile frames of the link layer itself: pauses on Ethernet, and flow-control packets on InfiniBand."""

from verbena.models.spec import ethernet
from verbena.models.spec.headers import ETH, FLOW_CONTROL
from verbena.models.wire import lpcrc, pause_frame
from verbena.testbench.hostile.values import awkward

_SOURCE = 0x02_00_00_00_00_FE
RESUME = pause_frame(_SOURCE, dict.fromkeys(range(ethernet.PRIORITIES), 0))


def vary_priorities(node, choose):
    """Spreads an Ethernet port's priorities over its lanes, and makes some lossless."""
    lanes = sum(choose.randrange(node.params.lanes) << 4 * each for each in range(ethernet.PRIORITIES))
    node.port.write(ethernet.LANE_MAP, lanes=lanes)
    node.port.write(ethernet.PRIORITY, lossless=choose.getrandbits(ethernet.PRIORITIES))


def mutant(params, choose):
    """A pause holds until `RESUME`. False credits hold until the next true flow-control packet."""
    if params.infiniband:
        fields = {"op": choose.choice([0, 0, 1, choose.randrange(16)])}
        fields |= {"vl": choose.choice([choose.randrange(params.lanes), choose.randrange(16)])}
        body = FLOW_CONTROL.pack(**fields, fctbs=awkward(choose, 0, 12), fccl=awkward(choose, 0, 12))
        return body + lpcrc(body).to_bytes(2, "little")
    priorities = choose.sample(range(ethernet.PRIORITIES), choose.randint(1, ethernet.PRIORITIES))
    frame = bytearray(pause_frame(_SOURCE, {each: awkward(choose, 0, 16) for each in priorities}))
    if choose.random() < 0.5:
        frame[choose.randrange(ETH.size + ethernet.PFC.size)] ^= 1 << choose.randrange(8)
    return bytes(frame[: choose.choice([len(frame), len(frame), choose.randrange(1, len(frame))])])
