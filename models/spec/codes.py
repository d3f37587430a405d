"""States, rights and statuses. Where libibverbs has the same thing, names and numbers are its."""

from enum import IntEnum, IntFlag


class QpState(IntEnum):
    RESET = 0
    INIT = 1
    RTR = 2
    RTS = 3
    ERR = 6


QP_TRANSITIONS: dict[QpState, tuple[QpState, ...]] = {
    QpState.RESET: (QpState.RESET, QpState.INIT),
    QpState.INIT: (QpState.RESET, QpState.INIT, QpState.RTR, QpState.ERR),
    QpState.RTR: (QpState.RESET, QpState.RTS, QpState.ERR),
    QpState.RTS: (QpState.RESET, QpState.RTS, QpState.ERR),
    QpState.ERR: (QpState.RESET, QpState.ERR),
}
"""The states that the driver may ask for, by present state."""


class Access(IntFlag):
    LOCAL_WRITE = 1
    REMOTE_WRITE = 2
    REMOTE_READ = 4
    REMOTE_ATOMIC = 8


class WrOpcode(IntEnum):
    RDMA_WRITE = 0
    RDMA_WRITE_WITH_IMM = 1
    SEND = 2
    SEND_WITH_IMM = 3
    RDMA_READ = 4


class WcOpcode(IntEnum):
    SEND = 0
    RDMA_WRITE = 1
    RDMA_READ = 2
    RECV = 128
    RECV_RDMA_WITH_IMM = 129


class WcStatus(IntEnum):
    SUCCESS = 0
    LOC_LEN_ERR = 1
    LOC_QP_OP_ERR = 2
    LOC_PROT_ERR = 4
    WR_FLUSH_ERR = 5
    BAD_RESP_ERR = 7
    LOC_ACCESS_ERR = 8
    REM_INV_REQ_ERR = 9
    REM_ACCESS_ERR = 10
    REM_OP_ERR = 11
    RETRY_EXC_ERR = 12
    RNR_RETRY_EXC_ERR = 13
    GENERAL_ERR = 21


class Cause(IntEnum):
    """Why a QP is in the error state."""

    NONE = 0
    DRIVER = 1
    """The driver moved it there."""
    SEND_ERROR = 2
    """A send work request completed in error."""
    INVALID_REQUEST = 3
    """The responder sent an invalid-request NAK."""
    REMOTE_ACCESS = 4
    """The responder sent a remote-access NAK."""
    REMOTE_OPERATION = 5
    """The responder sent a remote-operation NAK."""
    CQ_ERROR = 6
    """A completion found its CQ full, destroyed, or out of reach in host memory."""
    RING_ERROR = 7
    """Host memory failed an access to the reply ring."""
