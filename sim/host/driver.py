"""The driver's lowest layer: registers, commands, doorbells and rings. It is the same on every engine."""

from collections.abc import Callable, Sequence

from verbena.models.spec import registers, rings
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.record import Record
from verbena.models.spec.registers import Command, Register
from verbena.sim.engines import Device
from verbena.sim.host.memory import HostMemory

INDEX_MASK = (1 << rings.INDEX_BITS) - 1
_BUSY_POLLS = 100_000
"""Far more reads of STATUS than clearing the largest tables takes."""


class DeviceError(RuntimeError):
    """The HCA broke the rules of its host interface or of a bus."""


class Driver:
    """One HCA's registers. `sync` lets the rest of the testbed catch up after a read has taken time."""

    def __init__(self, device: Device, sync: Callable[[], None]) -> None:
        self.device = device
        self._sync = sync
        self._mailbox: list[int | None] = [None] * registers.MAILBOX_WORDS
        self.tick_cycles: int | None = None
        """The last value written to TICK."""

    def read(self, register: Register, word: int = 0) -> dict[str, int]:
        value = self.device.read32(register.offset + 4 * word)
        self._sync()
        return register.record.decode(value)

    def write(self, register: Register, word: int = 0, /, **fields: int) -> None:
        value = register.record.encode(**fields)
        if register is registers.MAILBOX:
            self._mailbox[word] = value
        elif register is registers.TICK:
            self.tick_cycles = value
        self.device.write32(register.offset + 4 * word, value)

    def probe(self) -> None:
        """Checks that this is an HCA that the driver knows, and waits for it to clear its tables."""
        magic, version = self.read(registers.ID)["magic"], self.read(registers.BUILD)["version"]
        if (magic, version) != (registers.MAGIC, registers.MAP_VERSION):
            raise DeviceError(f"the device's ID is {magic:#x} and its register map is version {version}")
        self._await_idle("clearing its tables")

    def command(self, command: Command | int, record: Record, **fields: int) -> dict[str, int]:
        """Runs a command to its end and returns STATUS."""
        value = record.encode(**fields)
        words = 1 if command is Command.QUERY_QP else -(-record.bits // 32)
        for word in range(words):
            if (part := value >> 32 * word & 0xFFFFFFFF) != self._mailbox[word]:
                self.write(registers.MAILBOX, word, word=part)
        self.write(registers.COMMAND, command=command)
        return self._await_idle(f"with {command!r}")

    def ring(self, doorbell: Register, qp_num: int, index: int) -> None:
        """Rings SEND_DOORBELL or RECV_DOORBELL."""
        self.write(doorbell, qp_num >> 16, qpn_low=qp_num & 0xFFFF, index=index & INDEX_MASK)

    def counters(self, names: Sequence[str] = ()) -> dict[str, int]:
        words = {name: word for word, name in enumerate(COUNTERS)}
        return {name: self.read(registers.COUNTER, words[name])["value"] for name in names or words}

    def _await_idle(self, doing: str) -> dict[str, int]:
        for _ in range(_BUSY_POLLS):
            if not (status := self.read(registers.STATUS))["busy"]:
                return status
        raise DeviceError(f"the HCA is still busy {doing} after {_BUSY_POLLS} reads of STATUS")


def ring_log(entries: int) -> int:
    """log2 of the smallest ring that holds so many entries."""
    return max((entries - 1).bit_length(), rings.MIN_RING_LOG)


class WorkQueue:
    """A send or receive ring. `head` and `tail` count the WQEs posted and known to be finished."""

    def __init__(self, driver: Driver, memory: HostMemory, doorbell: Register, qp_num: int, log: int) -> None:
        self.log, self.size = log, 1 << log
        self.dma = memory.allocate(self.size * rings.SLOT_BYTES, writable=False)
        self.head = self.tail = 0
        self._driver, self._doorbell, self._qp_num = driver, doorbell, qp_num
        self._slots = self.dma.array.data
        self._wr_ids = [0] * self.size

    @property
    def room(self) -> int:
        return self.size - (self.head - self.tail)

    def push(self, wqe: bytes, wr_id: int = 0) -> None:
        """Fills the next slot with any bytes at all, without telling the HCA."""
        slot = self.head % self.size
        start = slot * rings.SLOT_BYTES
        self._slots[start : start + len(wqe)] = wqe
        self._wr_ids[slot] = wr_id
        self.head += 1

    def ring(self) -> None:
        self._driver.ring(self._doorbell, self._qp_num, self.head)

    def retire(self, index: int) -> int:
        """Frees the slots up to a CQE's `index`, and returns that WQE's `wr_id`."""
        finished = self.tail + (index - self.tail & INDEX_MASK)
        if finished >= self.head:
            raise DeviceError(
                f"QP {self._qp_num:#x} has a completion for index {index}, but the WQEs outstanding behind "
                f"{self._doorbell.name} are from {self.tail & INDEX_MASK} to before {self.head & INDEX_MASK}"
            )
        self.tail = finished + 1
        return self._wr_ids[finished % self.size]


class CompletionRing:
    """A CQ's ring. Entries that `take` has read stay the host's until it calls `release`."""

    def __init__(self, driver: Driver, memory: HostMemory, cqn: int, log: int) -> None:
        self.log, self.size = log, 1 << log
        self.dma = memory.allocate(self.size * rings.CQE.size, watched=True)
        self._driver, self._cqn = driver, cqn
        self._slots = self.dma.array.data
        self._taken = self._released = 0

    def take(self) -> dict[str, int] | None:
        start = self._taken % self.size * rings.CQE.size
        byte, bit = divmod(rings.CQE["phase"].offset, 8)
        if self._slots[start + byte] >> bit & 1 == self._taken >> self.log & 1:
            return None
        self._taken += 1
        return rings.CQE.unpack(self._slots[start : start + rings.CQE.size])

    def release(self, count: int) -> None:
        if count:
            self._released += count
            self._driver.write(registers.CQ_DOORBELL, cqn=self._cqn, index=self._released & INDEX_MASK)
