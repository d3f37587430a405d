"""Protection domains and memory regions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from verbena.models.spec import registers, rings
from verbena.models.spec.codes import Access
from verbena.sim.host.memory import Bytes, Foreign, Space, zeroed
from verbena.sim.verbs.context import Context
from verbena.sim.verbs.objects import Resource, opened
from verbena.sim.verbs.types import SGE, VerbsError, checked

MAX_REGION_PAGES = 1 << 24
"""The page list is real memory, eight bytes a page."""

_SPACES = {1 << space.shift: space for space in (Space.SMALL_PAGES, Space.HUGE_PAGES)}
_REMOTE_CHANGE = Access.REMOTE_WRITE | Access.REMOTE_ATOMIC


class PD(Resource):
    def __init__(self, context: Context) -> None:
        self.context, self._node = context, opened(context, Context).node
        self.handle = self._node._pds.pick("handle", None)
        self._node._pds.add(self.handle, self)

    def __repr__(self) -> str:
        return f"PD {self.handle} of {self.context}"

    def _destroy(self) -> None:
        node = self._node
        users: list[Any] = [*node._qps, *node._srqs, *node._ahs, *node._mrs]
        self._check_unused(user for user in users if user.pd is self)
        node._pds.remove(self.handle)


class MR(Resource):
    """A memory region: `buffer` zeroed bytes, or an array of the caller's, which is used in place.

    `array` is the region's bytes. `addr` is the virtual address by which work requests know the first of
    them, and sets where that byte lies in its page. `dma` and `page_list` are its places in host memory.
    """

    _watched = False

    def __init__(
        self,
        pd: PD,
        buffer: int | NDArray[Any] | bytes | bytearray | Foreign,
        access: Access | int = Access.LOCAL_WRITE | Access.REMOTE_READ | _REMOTE_CHANGE,
        *,
        addr: int | None = None,
        key: int | None = None,
        page_size: int = 4096,
        invalidatable: bool = False,
    ) -> None:
        self.pd, self._node = pd, opened(pd, PD)._node
        node, self.invalidatable = self._node, bool(invalidatable)
        self.access = Access(checked("access", access, 0, sum(Access)))
        writable = Access.LOCAL_WRITE in self.access
        if self.access & _REMOTE_CHANGE and not writable:
            raise VerbsError("REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE")
        if page_size not in _SPACES:
            raise VerbsError(f"page_size is {page_size!r}; it must be {' or '.join(map(str, _SPACES))}")
        self.lkey = self.rkey = node._mrs.pick("key", key)
        contents = _as_bytes(buffer, page_size, writable)
        self.length = len(contents)
        if addr is None:
            addr = node._random.randrange(1 << 19, 1 << 25) << rings.PAGE_SHIFTS[-1]
        self.addr = checked("addr", addr, 0, (1 << 64) - max(self.length, 1))

        self._space = _SPACES[page_size]
        self.dma = node.memory.map(
            contents, self._space, offset=self.addr % page_size, writable=writable, watched=self._watched
        )
        pages = self.dma.pages().astype("<u8").view(np.uint8)
        self.page_list = node.memory.allocate(
            len(pages) + -len(pages) % rings.PAGE_LINE_BYTES, writable=False
        )
        self.page_list.array[: len(pages)] = pages
        self._register()

    def __repr__(self) -> str:
        return f"MR {self.lkey:#x} of {self.pd.context}"

    @property
    def array(self) -> Bytes:
        return self.dma.array

    def sge(self, offset: int = 0, length: int | None = None) -> SGE:
        """A part of the region, by default all from `offset` on."""
        offset = checked("offset", offset, 0, self.length)
        rest = self.length - offset
        return SGE(
            self.addr + offset, rest if length is None else checked("length", length, 0, rest), self.lkey
        )

    def renew(self) -> None:
        """Registers the region again, as after an invalidation, under a new key."""
        self._check_open()
        self.lkey = self.rkey = self._node._mrs.successor(self.lkey)
        self._register()

    def _register(self) -> None:
        self._set(
            valid=1,
            pd=self.pd.handle,
            access=self.access,
            huge=self._space is Space.HUGE_PAGES,
            invalidatable=self.invalidatable,
            start=self.addr,
            length=self.length,
            page_list=self.page_list.bus_address(),
        )
        self._node._mrs.add(self.lkey, self)

    def _set(self, **fields: int) -> None:
        self._node._run(registers.Command.SET_REGION, registers.REGION, key=self.lkey, **fields)

    def _destroy(self) -> None:
        self._set(valid=0)
        self._node.memory.unmap(self.dma)
        self._node.memory.unmap(self.page_list)
        self._node._mrs.remove(self.lkey)


def _as_bytes(buffer: Any, page_size: int, writable: bool) -> Bytes | Foreign:
    limit = min(MAX_REGION_PAGES * page_size, 1 << 44)
    if isinstance(buffer, int | np.integer):
        return zeroed(checked(f"the length of a region on {page_size}-byte pages", int(buffer), 0, limit))
    if isinstance(buffer, Foreign):
        checked(f"the length of a region on {page_size}-byte pages", buffer.length, 0, limit)
        return buffer
    try:
        array = np.frombuffer(buffer, np.uint8)
    except (TypeError, ValueError, BufferError):
        raise VerbsError("a region needs a length, or a C-contiguous array or buffer") from None
    checked(f"the length of a region on {page_size}-byte pages", len(array), 0, limit)
    if writable and not array.flags.writeable:
        raise VerbsError("the buffer is read-only, so the region cannot have LOCAL_WRITE")
    return array
