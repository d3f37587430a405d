"""A switch's address space: its own registers, then a page for each port."""

from collections.abc import Sequence

from verbena.models.spec.register import ADDRESS_BITS, Register
from verbena.models.spec.switch import port_address


class Pages:
    def __init__(self, own: Sequence[Register], of_a_port: Sequence[Register], ports: int) -> None:
        places = [(each.offset, each, 0) for each in own]
        places += [(port_address(n, each), each, n) for n in range(ports + 1) for each in of_a_port]
        self._map = {at + 4 * word: (each, word, n) for at, each, n in places for word in range(each.count)}

    def decode(self, address: int) -> tuple[Register | None, int, int]:
        """The register at an address, which of its words that is, and whose port it is."""
        return self._map.get(address % (1 << ADDRESS_BITS) & ~3, (None, 0, 0))
