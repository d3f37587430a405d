"""The verbs API. Names, states and status codes are libibverbs', and objects are made as in pyverbs."""

from verbena.models.spec.codes import Access, Cause, QpState, WcOpcode, WcStatus, WrOpcode
from verbena.sim.verbs.connection import connect
from verbena.sim.verbs.context import Context
from verbena.sim.verbs.cq import CQ
from verbena.sim.verbs.mr import MR, PD
from verbena.sim.verbs.qp import QP
from verbena.sim.verbs.types import (
    SGE,
    WC,
    AHAttr,
    AsyncEvent,
    EventType,
    QPAttr,
    RecvWR,
    SendFlags,
    SendWR,
    VerbsError,
)

__all__ = [
    "CQ",
    "MR",
    "PD",
    "QP",
    "SGE",
    "WC",
    "AHAttr",
    "Access",
    "AsyncEvent",
    "Cause",
    "Context",
    "EventType",
    "QPAttr",
    "QpState",
    "RecvWR",
    "SendFlags",
    "SendWR",
    "VerbsError",
    "WcOpcode",
    "WcStatus",
    "WrOpcode",
    "connect",
]
