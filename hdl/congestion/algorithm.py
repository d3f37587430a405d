"""What the pacer asks of a congestion-control algorithm."""

from typing import ClassVar

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.contexts import BYTES_BITS
from verbena.hdl.host.lite import page_port
from verbena.hdl.records import flow, pulses
from verbena.models.spec.congestion import RATE_BITS

ELAPSED_BITS = 16


class Algorithm(wiring.Component):
    """Is shown one QP at a time on `i`, and answers once on `o`, any number of cycles later.

    The pacer keeps each QP's `rate` and `state` between visits. It visits a QP when that is `notified` by a
    CNP, and in turn with the other paced QPs, and tells of the cycles `elapsed` and the bytes `sent` since
    the last visit. A `fresh` QP has had its first CNP: its rate is `line_rate`, and its state is anything.
    With `done` its pacing ends. The algorithm's own registers are behind `page`.
    """

    STATE: ClassVar[data.StructLayout]

    def __init__(self) -> None:
        kept = {"rate": RATE_BITS, "state": self.STATE}
        super().__init__(
            {
                "i": In(flow(kept, fresh=1, notified=1, elapsed=ELAPSED_BITS, sent=BYTES_BITS)),
                "o": Out(pulses(kept, done=1)),
                "line_rate": In(RATE_BITS),
                "page": In(page_port()),
            }
        )
