"""A CRC as linear algebra over GF(2), and the register that takes one beat a cycle."""

from collections.abc import Sequence
from dataclasses import dataclass

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


@dataclass(frozen=True)
class Crc:
    """A CRC that takes each byte low bit first, starts at all ones, and is sent inverted, low byte first.

    The hardware starts at 0 instead and inverts the first `bits` of the message, which is the same. Zeros in
    front of a message then change nothing.
    """

    bits: int
    polynomial: int
    """Reflected."""

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def ones(self) -> int:
        return (1 << self.bits) - 1

    def advance(self, state: int, zeros: int) -> int:
        """The register after `zeros` more bits of 0. A negative count takes them back."""
        for _ in range(zeros):
            state = state >> 1 ^ self.polynomial * (state & 1)
        for _ in range(-zeros):
            fed_back = state >> self.bits - 1
            state = (state ^ self.polynomial * fed_back) << 1 | fed_back
        return state

    def residue(self, zeros: int) -> int:
        """The register after any message, its right CRC, and `zeros` bits of 0."""
        return self.advance(self.ones, self.bits + zeros)

    def advanced(self, value: Value, zeros: int) -> Value:
        """`advance` in hardware. A `value` wider than the register is a message that an empty one takes."""
        columns = [self.advance(1, zeros)]
        while len(columns) < len(value):
            columns.append(self.advance(columns[-1], -1))
        return _product(columns, self.bits, value)


ICRC = Crc(32, 0xEDB88320)
VCRC = Crc(16, 0xD008)


def _product(columns: Sequence[int], rows: int, value: Value) -> Value:
    """The XOR of the columns that the bits of `value` select."""
    masks = (sum((column >> row & 1) << n for n, column in enumerate(columns)) for row in range(rows))
    return Cat((value & mask).xor() for mask in masks)


class CrcRegister(wiring.Component):
    """Takes the whole of `data` in each cycle with `en`, starting anew with `first`.

    `state` is the CRC register with the last `rewind` bits taken back, which is free: it only changes the
    constants. It means something if those bits were 0.
    """

    def __init__(self, crc: Crc, width: int, *, rewind: int = 0) -> None:
        self._crc, self._width, self._rewind = crc, width, rewind
        super().__init__({"data": In(width), "en": In(1), "first": In(1), "state": Out(crc.bits)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        crc = self._crc
        before = Signal(crc.bits)
        m.d.comb += before.eq(Mux(self.first, 0, self.state))
        with m.If(self.en):
            m.d.sync += self.state.eq(
                crc.advanced(before, self._width) ^ crc.advanced(self.data, self._width - self._rewind)
            )
        return m
