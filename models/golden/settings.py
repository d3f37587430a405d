"""Registers that read back as they were written, or tell how a chip was built."""

from collections.abc import Iterable

from verbena.models.spec.ethernet import MAX_LANES, PER_LANE
from verbena.models.spec.ethernet_switch import ECN_LEVELS, ECN_SLOPE
from verbena.models.spec.register import Register

_BY_LANE = (*PER_LANE, ECN_LEVELS, ECN_SLOPE)


def logs(params: object, *names: str) -> dict[str, int]:
    """The fields that tell how big some build parameters are."""
    return {f"{name}_log": getattr(params, name).bit_length() - 1 for name in names}


class Settings:
    """The writable ones among `registers`, from their reset on. A lane that is not built has no word."""

    def __init__(self, registers: Iterable[Register], lanes: int = MAX_LANES) -> None:
        self._words = {
            each.name: [
                each.record.decode(each.reset(word))
                for word in range(lanes if each in _BY_LANE else each.count)
            ]
            for each in registers
            if each.access == "rw"
        }

    def __contains__(self, register: Register | None) -> bool:
        return register is not None and register.name in self._words

    def __getitem__(self, register: Register) -> dict[str, int]:
        """The fields of its first word."""
        return self._words[register.name][0]

    def words(self, register: Register) -> list[dict[str, int]]:
        return self._words[register.name]

    def column(self, register: Register, field: str) -> list[int]:
        """One field of each of its words."""
        return [fields[field] for fields in self.words(register)]

    def read(self, register: Register | None, word: int = 0) -> int:
        """Any other register reads as 0."""
        if register is None or word >= len(words := self._words.get(register.name, ())):
            return 0
        return register.record.encode(**words[word])

    def write(self, register: Register, word: int, fields: dict[str, int]) -> None:
        if word < len(words := self._words.get(register.name, [])):
            words[word] = words[word] | fields
