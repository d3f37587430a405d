"""What the drawings are made of. A place is a complex number of pixels, whose imaginary part goes down."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

_DOT_PX = 4


@dataclass(frozen=True)
class Box:
    centre: complex
    width: float
    height: float

    @classmethod
    def around(cls, boxes: Sequence["Box"], margin: float) -> Self:
        xs = [box.centre.real + side * box.width / 2 for box in boxes for side in (1, -1)]
        ys = [box.centre.imag + side * box.height / 2 for box in boxes for side in (1, -1)]
        centre = complex(min(xs) + max(xs), min(ys) + max(ys)) / 2
        return cls(centre, max(xs) - min(xs) + 2 * margin, max(ys) - min(ys) + 2 * margin)

    def edge(self, start: complex, along: complex) -> complex:
        """Where a line from within leaves it."""
        offset = start - self.centre
        ways = ((self.width, offset.real, along.real), (self.height, offset.imag, along.imag))
        shares = [(math.copysign(length / 2, speed) - at) / speed for length, at, speed in ways if speed]
        return start + along * min(shares, default=0)

    def meets(self, other: "Box") -> bool:
        gap = self.centre - other.centre
        return 2 * abs(gap.real) < self.width + other.width and 2 * abs(gap.imag) < self.height + other.height


@dataclass(frozen=True)
class Label:
    text: str
    box: Box
    upright: bool = False


@dataclass(frozen=True)
class Arrow:
    start: complex
    end: complex
    style: str
    """Classes of the style sheet."""
    tip: str
    """Shown under the pointer."""
    paused: bool = False

    @property
    def length(self) -> float:
        return abs(self.end - self.start)

    @property
    def degrees(self) -> float:
        return math.degrees(cmath.phase(self.end - self.start))

    def crosses(self, box: Box) -> bool:
        """Near enough: it is taken as a row of dots."""
        dots = int(self.length / _DOT_PX) + 1
        places = (self.start + (self.end - self.start) * dot / dots for dot in range(dots + 1))
        return any(box.meets(Box(place, _DOT_PX, _DOT_PX)) for place in places)
