"""A paced QP's credit, as the stages that spend it see it.

The pacer raises `allowance`, and the requester and the replier each count the bytes that they have issued. So
each writes only its own table, and neither waits for word from the pacer between two packets.
"""

from typing import Any

from amaranth.hdl import Const, Value

from verbena.models.spec.congestion import PACKET_OVERHEAD_BYTES
from verbena.models.spec.presets import Parameters

SEEN = ("paced", "allowance")
"""What they read of the pacer's table."""
FRESH_CYCLES = 15
"""They stop a QP only by a view of it that is no older."""


def spent(qp: Any) -> Value:
    return (qp.send_bytes + qp.reply_bytes)[: len(qp.allowance)]


def credit(qp: Any) -> Value:
    return (qp.allowance - spent(qp))[: len(qp.allowance)].as_signed()


def is_throttled(params: Parameters, qp: Any) -> Value:
    return qp.paced & (credit(qp) <= 0) if params.controls_congestion else Const(0)


def cost(payload_bytes: Value) -> Value:
    return payload_bytes + PACKET_OVERHEAD_BYTES
