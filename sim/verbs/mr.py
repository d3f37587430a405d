"""Protection domains and memory regions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from verbena.models.spec import registers, rings
from verbena.models.spec.codes import Access
from verbena.sim.host.memory import Bytes, Space, zeroed
from verbena.sim.verbs.context import Context, Resource
from verbena.sim.verbs.types import SGE, VerbsError, checked

MAX_REGION_PAGES = 1 << 24
"""The page list is real memory, eight bytes a page."""

_SPACES = {1 << space.shift: space for space in (Space.SMALL_PAGES, Space.HUGE_PAGES)}
_REMOTE_CHANGE = Access.REMOTE_WRITE | Access.REMOTE_ATOMIC


class PD(Resource):
    def __init__(self, context: Context) -> None:
        self.context = context
        self.handle = context._pds.pick("handle", None)
        context._pds.add(self.handle, self)

    def __repr__(self) -> str:
        return f"PD {self.handle} of {self.context}"

    def _destroy(self) -> None:
        users: list[Any] = [*self.context._qps, *self.context._mrs]
        for user in users:
            if user.pd is self:
                raise VerbsError(f"{self!r} is still used by {user!r}")
        self.context._pds.remove(self.handle)


class MR(Resource):
    """A memory region: `buffer` zeroed bytes, or an array of the caller's, which is used in place.

    `array` is the region's bytes. `addr` is the virtual address by which work requests know the first of
    them, and sets where that byte lies in its page. `dma` and `page_list` are its places in host memory.
    """

    def __init__(
        self,
        pd: PD,
        buffer: int | NDArray[Any] | bytes | bytearray,
        access: Access | int = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ,
        *,
        addr: int | None = None,
        key: int | None = None,
        page_size: int = 4096,
    ) -> None:
        pd._check_open()
        self.pd, context = pd, pd.context
        self.access = Access(checked("access", access, 0, sum(Access)))
        writable = Access.LOCAL_WRITE in self.access
        if self.access & _REMOTE_CHANGE and not writable:
            raise VerbsError("REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE")
        if page_size not in _SPACES:
            raise VerbsError(f"page_size is {page_size!r}; it must be {' or '.join(map(str, _SPACES))}")
        self.lkey = self.rkey = context._mrs.pick("key", key)
        self.array = _as_bytes(buffer, page_size, writable)
        self.length = len(self.array)
        if addr is None:
            addr = context._random.randrange(1 << 19, 1 << 25) << rings.PAGE_SHIFTS[-1]
        self.addr = checked("addr", addr, 0, (1 << 64) - max(self.length, 1))

        space = _SPACES[page_size]
        self.dma = context.memory.map(self.array, space, offset=self.addr % page_size, writable=writable)
        pages = self.dma.pages().astype("<u8").view(np.uint8)
        self.page_list = context.memory.allocate(
            len(pages) + -len(pages) % rings.PAGE_LINE_BYTES, writable=False
        )
        self.page_list.array[: len(pages)] = pages
        self._set(
            valid=1,
            pd=pd.handle,
            access=self.access,
            huge=space is Space.HUGE_PAGES,
            start=self.addr,
            length=self.length,
            page_list=self.page_list.bus_address(),
        )
        context._mrs.add(self.lkey, self)

    def __repr__(self) -> str:
        return f"MR {self.lkey:#x} of {self.pd.context}"

    def sge(self, offset: int = 0, length: int | None = None) -> SGE:
        """A part of the region, by default all from `offset` on."""
        offset = checked("offset", offset, 0, self.length)
        rest = self.length - offset
        return SGE(
            self.addr + offset, rest if length is None else checked("length", length, 0, rest), self.lkey
        )

    def _set(self, **fields: int) -> None:
        self.pd.context._run(registers.Command.SET_REGION, registers.REGION, key=self.lkey, **fields)

    def _destroy(self) -> None:
        context = self.pd.context
        self._set(valid=0)
        context.memory.unmap(self.dma)
        context.memory.unmap(self.page_list)
        context._mrs.remove(self.lkey)


def _as_bytes(buffer: Any, page_size: int, writable: bool) -> Bytes:
    limit = min(MAX_REGION_PAGES * page_size, 1 << 44)
    if isinstance(buffer, int | np.integer):
        return zeroed(checked(f"the length of a region on {page_size}-byte pages", int(buffer), 0, limit))
    try:
        array = np.frombuffer(buffer, np.uint8)
    except (TypeError, ValueError, BufferError):
        raise VerbsError("a region needs a length, or a C-contiguous array or buffer") from None
    checked(f"the length of a region on {page_size}-byte pages", len(array), 0, limit)
    if writable and not array.flags.writeable:
        raise VerbsError("the buffer is read-only, so the region cannot have LOCAL_WRITE")
    return array
