"""The lossless Ethernet port, to be read beside docs/lossless.md. The HCA and the switch both have it.

A set of lanes or of priorities is a mask, as in the registers.
"""

from verbena.models.golden.lossless.buffer import Buffer
from verbena.models.golden.lossless.pauses import PauseReceiver, PauseSender
from verbena.models.golden.lossless.port import LosslessPort
from verbena.models.golden.lossless.priorities import Priorities
from verbena.models.golden.lossless.shares import Shares

__all__ = ["Buffer", "LosslessPort", "PauseReceiver", "PauseSender", "Priorities", "Shares"]
