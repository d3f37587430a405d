"""How a table of bit fields is described."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Field:
    """`width` bits of a record, starting at bit `offset` of the record read as one integer."""

    name: str
    offset: int
    width: int
    doc: str = ""

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1


Row = tuple[str | None, int] | tuple[str | None, int, str]
"""A field's name, width and description. A row named `None` is reserved: written as 0, never read."""


class Record:
    """A run of bytes divided into named fields.

    Host structures are little-endian and list their rows from bit 0 up. Wire headers are big-endian and
    list theirs from the top bit of the first byte, as the standards draw them.
    """

    def __init__(
        self, name: str, *rows: Row, order: Literal["little", "big"] = "little", doc: str = ""
    ) -> None:
        self.name, self.order, self.doc = name, order, doc
        self.bits = sum(row[1] for row in rows)
        if self.bits % 8:
            raise ValueError(f"{name} has {self.bits} bits, which is not a whole number of bytes")
        self.size = self.bits // 8
        self.fields: dict[str, Field] = {}
        position = 0
        for label, width, *text in rows:
            offset = position if order == "little" else self.bits - position - width
            if label is not None:
                self.fields[label] = Field(label, offset, width, *text)
            position += width

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields.values())

    def __getitem__(self, name: str) -> Field:
        return self.fields[name]

    def __repr__(self) -> str:
        return f"Record({self.name})"

    def encode(self, **values: int) -> int:
        """The record as one integer. Fields left out are 0."""
        word = 0
        for name, value in values.items():
            field = self.fields[name]
            if value >> field.width:
                raise ValueError(f"{self.name}.{name} is {value}, which does not fit {field.width} bits")
            word |= value << field.offset
        return word

    def decode(self, word: int) -> dict[str, int]:
        return {field.name: word >> field.offset & field.mask for field in self}

    def pack(self, **values: int) -> bytes:
        return self.encode(**values).to_bytes(self.size, self.order)

    def unpack(self, data: bytes | bytearray | memoryview) -> dict[str, int]:
        """The fields at the start of `data`."""
        if len(data) < self.size:
            raise ValueError(f"{self.name} needs {self.size} bytes, and only {len(data)} are left")
        return self.decode(int.from_bytes(data[: self.size], self.order))
