"""The region table under the scoreboard.

The RTL checks a key at a moment that the trace does not show. So an access that overlaps a SET_REGION or an
invalidation may find the region as it was before or after.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from verbena.models.golden import BusError
from verbena.models.golden.regions import ProtectionError, Region, Regions
from verbena.models.spec import rings
from verbena.models.spec.codes import Access
from verbena.models.spec.opcodes import ATOMIC_BYTES

_PAGE_LIST_KEPT = 1 << 20


@dataclass(eq=False)
class Former:
    """A region that has been replaced, with a copy of its page list, which the driver may now free."""

    region: Region
    pages: bytes
    until: float = math.inf
    by_responder: bool = False
    """A SEND invalidated it, so the requests that follow surely find it gone."""

    def read(self, address, length):
        start = address - self.region.page_list + self.region.page_list % rings.PAGE_LINE_BYTES
        if start + length > len(self.pages):
            raise BusError("the page list is gone")
        return self.pages[start : start + length]


class WatchedRegions(Regions):
    def __init__(self, size, dma, shadow, atomics):
        super().__init__(size, dma)
        self._shadow, self._atomics = shadow, atomics
        self._former = defaultdict(list)
        self._going = []
        self.begin(0)

    def begin(self, since, *, responder=False):
        """Comes before each step of the model that may use a region."""
        self.since, self._responder = since, responder
        """The earliest cycle in which the RTL can have made the step's accesses."""
        self.spans = []
        """What the step has read."""
        self.current = True
        """Whether that was all still in memory."""
        self.writes = []
        """The key and the promises of each buffer that it has written."""
        self.replaced = None
        """The region that it has invalidated."""

    # Regions that go

    def set(self, region):
        if (old := self.entries.get(region.key % self.size)) and old.valid:
            shift = rings.PAGE_SHIFTS[old.huge]
            pages = (old.start + old.length - 1 >> shift) - (old.start >> shift) + 1
            size = min(pages * rings.PAGE_ENTRY_BYTES, _PAGE_LIST_KEPT)
            base = old.page_list - old.page_list % rings.PAGE_LINE_BYTES
            self.replaced = Former(old, self._shadow.peek([(base, size)]) or b"")
            self._former[old.key].append(self.replaced)
            self._going.append(self.replaced)
        super().set(region)

    def invalidate(self, pd, key):
        if done := super().invalidate(pd, key):
            self.replaced.by_responder = self._responder
        return done

    def going(self, key):
        """The regions that may still be in use, although the model has replaced them, in a key's entry."""
        return [former for former in self._going if (former.region.key - key) % self.size == 0]

    def gone(self, former, cycle):
        if former in self._going:
            self._going.remove(former)
            former.until = cycle

    def changed(self, key, since):
        return any(former.until >= since for former in self._former.get(key, ()))

    # Accesses

    def check(self, pd, buffer, right):
        self._earlier(pd, buffer, right)

    def locate(self, pd, buffer, right, length):
        if former := self._earlier(pd, buffer, right):
            return former.region.translate(former, buffer.address, length)
        return super().locate(pd, buffer, right, length)

    def read(self, pd, buffer, right, length):
        spans = self.locate(pd, buffer, right, length)
        payload = self._shadow.peek(spans)
        self.spans += spans
        self.current &= payload is not None
        return bytes(length) if payload is None else payload

    def write(self, pd, buffer, right, data):
        super().write(pd, buffer, right, data)
        if promises := self._shadow.claim():
            self.writes.append((buffer.key, promises))
            self._atomics.promised(promises)

    def update(self, pd, buffer, change):
        (span,) = self.locate(pd, buffer, Access.REMOTE_ATOMIC, ATOMIC_BYTES)
        self._atomics.begin(span.address, change)
        self.writes.append((buffer.key, self._shadow.claim()))

    def fault(self, pd, buffer, right, since, *, fetched=True):
        """An error that the RTL can have met from cycle `since` on, in checking or fetching `buffer`."""
        if not buffer.length:
            return None
        self.begin(since)
        try:
            self.check(pd, buffer, right)
            if fetched and self._shadow.any_refused(since):
                for span in self.locate(pd, buffer, right, buffer.length):
                    if self._shadow.refused(*span, since):
                        raise BusError
        except (ProtectionError, BusError) as error:
            return error
        return ProtectionError() if self.changed(buffer.key, since) else None

    def _earlier(self, pd, buffer, right):
        """The former region that allows an access, or None if the present table does."""
        try:
            super().check(pd, buffer, right)
        except ProtectionError:
            for former in self._former.get(buffer.key, ()):
                seen = former.until >= self.since and not (former.by_responder and self._responder)
                if seen and former.region.allows(pd, buffer, right):
                    return former
            raise
        return None
