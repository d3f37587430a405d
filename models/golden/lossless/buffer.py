"""The receive buffer's accounts: what each lane holds, and what it may."""

from verbena.models.spec.ethernet import ALPHA_ONE, LANE_BUFFER


class Buffer:
    """All sizes are in blocks. Call `review` after changing a setting."""

    def __init__(self, lanes: int, capacity: int) -> None:
        self.capacity = capacity
        self.shared = self.resume = 0
        self.reserved = [LANE_BUFFER.record.decode(LANE_BUFFER.reset())["reserved"]] * lanes
        self.alpha = [0] * lanes
        self.lossless = 0
        """The lanes that pause."""
        self.held, self.total = [0] * lanes, 0
        self.pausing = 0

    def limit(self, lane: int) -> int:
        alpha = self.alpha[lane]
        return self.reserved[lane] + (max(self.shared - self.total, 0) << alpha >> ALPHA_ONE if alpha else 0)

    def is_at_limit(self, lane: int) -> bool:
        return self.held[lane] >= max(self.limit(lane), 1)

    def refusal(self, lane: int, blocks: int, lossless: bool) -> str | None:
        """The switch's counter for a frame that may not be stored. `lossless` is about its priority."""
        if not lossless and self.is_at_limit(lane):
            return "rx_lossy_drops"
        return "rx_overflows" if self.total + blocks > self.capacity else None

    def store(self, lane: int, blocks: int) -> None:
        self.held[lane] += blocks
        self.total += blocks
        self.review()

    def release(self, lane: int, blocks: int) -> None:
        self.store(lane, -blocks)

    def review(self) -> None:
        """One lane's frames move the limits of all."""
        pausing = 0
        for lane, held in enumerate(self.held):
            if held and self.lossless >> lane & 1:
                room = self.limit(lane) - held
                if room <= 0 or (self.pausing >> lane & 1 and room < self.resume):
                    pausing |= 1 << lane
        self.pausing = pausing
