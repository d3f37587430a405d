"""How a register is described."""

from dataclasses import dataclass, field, replace
from typing import Literal

from verbena.models.spec.record import Record, Row

ADDRESS_BITS = 20

Access = Literal["ro", "rw", "wo"]


@dataclass(frozen=True)
class Register:
    """`count` consecutive words with the same fields. Writable ones reset to 0 unless they say so."""

    offset: int
    access: Access
    record: Record
    count: int = 1
    resets: tuple[int, ...] = field(default=(), compare=False)
    """Of its first words."""

    def reset(self, word: int = 0) -> int:
        return self.resets[word] if word < len(self.resets) else 0

    def starting_at(self, *words: dict[str, int]) -> "Register":
        """The same register, whose first words reset to these fields."""
        return replace(self, resets=tuple(self.record.encode(**fields) for fields in words))

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def doc(self) -> str:
        return self.record.doc


def register(
    name: str, offset: int, access: Access, doc: str, *rows: Row, count: int = 1, **reset: int
) -> Register:
    """All of its words reset to the fields given last."""
    record = Record(name, *rows, (None, 32 - sum(row[1] for row in rows)), doc=doc)
    return Register(offset, access, record, count, (record.encode(**reset),) * count if reset else ())
