"""Registers of a switch or a port, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

from verbena.models.spec.register import Register
from verbena.sim.engines import Chip
from verbena.sim.errors import InputError


def whole(name: str, value: int, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= value <= high:
        raise InputError(f"{name} is {value!r}; it must be a whole number from {low} to {high}")
    return int(value)


@dataclass(frozen=True)
class Page:
    """`sync` lets the rest of the testbed catch up after a read has taken time."""

    chip: Chip
    sync: Callable[[], None]
    base: int = 0

    def read(self, register: Register, word: int = 0) -> dict[str, int]:
        value = self.chip.read32(self._address(register, word))
        self.sync()
        return register.record.decode(value)

    def write(self, register: Register, word: int = 0, /, **fields: int) -> None:
        """The write is posted: it takes effect before the next read."""
        record = register.record
        if unknown := fields.keys() - record.fields.keys():
            raise InputError(
                f"{register.name} has no field {min(unknown)!r}; choose from {', '.join(record.fields)}"
            )
        values = {name: whole(name, value, 0, record[name].mask) for name, value in fields.items()}
        self.chip.write32(self._address(register, word), record.encode(**values))

    def _address(self, register: Register, word: int) -> int:
        if not (isinstance(word, int) and 0 <= word < register.count):
            word = whole(f"the word of {register.name}", word, 0, register.count - 1)
        return self.base + register.offset + 4 * word
