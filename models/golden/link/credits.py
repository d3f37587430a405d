"""The two ends of one data VL's flow control. All sizes are in blocks."""

from verbena.models.spec.port import CREDIT_BITS, MAX_CREDITS

MODULUS = 1 << CREDIT_BITS


class CreditSender:
    def __init__(self) -> None:
        self.fctbs = 0
        self.fccl: int | None = None
        """From the last flow-control packet obeyed."""

    @property
    def credits(self) -> int:
        """A limit that is more than half the counters' range ahead is really behind."""
        ahead = 0 if self.fccl is None else (self.fccl - self.fctbs) % MODULUS
        return ahead if ahead <= MAX_CREDITS else 0

    def send(self, blocks: int) -> None:
        self.fctbs = (self.fctbs + blocks) % MODULUS


class CreditReceiver:
    """A receive buffer of `window` blocks. VL15 has one too, whose limit nobody is told."""

    def __init__(self, window: int) -> None:
        self.window = window
        self.used = self.abr = 0
        self.closed = False
        """Packets from before the buffer was shared out anew may lie in this part of it."""
        self.advertised: int | None = None
        """The FCCL of the last flow-control packet sent."""

    @property
    def free(self) -> int:
        return 0 if self.closed else self.window - self.used

    @property
    def fccl(self) -> int:
        return (self.abr + self.free) % MODULUS

    @property
    def moved(self) -> bool:
        return self.fccl != self.advertised

    @property
    def moved_far(self) -> bool:
        """Whether a flow-control packet is due at once."""
        step = min(max(self.window // 16, 8), 64)
        return self.advertised is None or (self.fccl - self.advertised) % MODULUS >= step

    def store(self, blocks: int) -> None:
        self.used += blocks
        self.abr = (self.abr + blocks) % MODULUS

    def release(self, blocks: int) -> None:
        self.used -= blocks

    def advertise(self) -> int:
        self.advertised = self.fccl
        return self.advertised
