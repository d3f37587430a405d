"""InfiniBand's link rates."""

import re
from dataclasses import dataclass

LANE_GBPS = {
    "SDR": 2.0,
    "DDR": 4.0,
    "QDR": 8.0,
    "FDR10": 10.0,
    "FDR": 14.0625 * 64 / 66,
    "EDR": 25.0,
    "HDR": 50.0,
    "NDR": 100.0,
    "XDR": 200.0,
}
"""The data rate of one physical lane, after its line code."""
WIDTHS = (1, 2, 4, 8, 12)


@dataclass(frozen=True)
class LinkRate:
    speed: str
    width: int = 4

    @classmethod
    def named(cls, text: str) -> "LinkRate":
        """From "EDR", which is 4x, "12xQDR" or "1x SDR", in either case."""
        match = re.fullmatch(r"(?:([0-9]{1,2})X *)?(\w+)", text.strip().upper())
        if not match or match[2] not in LANE_GBPS or int(match[1] or 4) not in WIDTHS:
            raise ValueError(
                f"there is no link rate {text!r}; give one of {', '.join(LANE_GBPS)}, "
                f"with {', '.join(f'{width}x' for width in WIDTHS)} in front unless it is 4x"
            )
        return cls(match[2], int(match[1] or 4))

    @property
    def gbps(self) -> float:
        return LANE_GBPS[self.speed] * self.width

    def __str__(self) -> str:
        return f"{self.width}x{self.speed}"
