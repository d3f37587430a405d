"""The region table under the scoreboard.

The RTL checks a key at a moment that the trace does not show. So an access that overlaps a SET_REGION may
find the region as it was before or after.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from verbena.models.golden import BusError
from verbena.models.golden.regions import ProtectionError, Region, Regions
from verbena.models.spec import rings

_PAGE_LIST_KEPT = 1 << 20


@dataclass
class Former:
    """A region that has been replaced, with a copy of its page list, which the driver may now free."""

    region: Region
    pages: bytes
    until: float = math.inf

    def read(self, address, length):
        start = address - self.region.page_list + self.region.page_list % rings.PAGE_LINE_BYTES
        if start + length > len(self.pages):
            raise BusError("the page list is gone")
        return self.pages[start : start + length]


class WatchedRegions(Regions):
    def __init__(self, size, dma, shadow):
        super().__init__(size, dma)
        self._shadow = shadow
        self._former = defaultdict(list)
        self.since = 0
        """The earliest cycle in which the RTL can have made the access that the model is about to."""
        self.key, self.spans = None, []
        """Of the last access that had any bytes."""
        self.current = True
        """Whether the last payload was still in memory."""

    def set(self, region):
        if (old := self.entries.get(region.key % self.size)) and old.valid:
            shift = rings.PAGE_SHIFTS[old.huge]
            pages = (old.start + old.length - 1 >> shift) - (old.start >> shift) + 1
            size = min(pages * rings.PAGE_ENTRY_BYTES, _PAGE_LIST_KEPT)
            base = old.page_list - old.page_list % rings.PAGE_LINE_BYTES
            self._former[old.key].append(Former(old, self._shadow.peek([(base, size)]) or b""))
        super().set(region)

    def command_ended(self, cycle):
        """The keys that can no longer be used as they were."""
        ended = [past[-1] for past in self._former.values() if past[-1].until > cycle]
        for former in ended:
            former.until = cycle
        return [former.region.key for former in ended]

    def changed(self, key, since):
        return any(former.until >= since for former in self._former.get(key, ()))

    def begin(self, since):
        self.since, self.key, self.spans, self.current = since, None, [], True

    def check(self, pd, buffer, right):
        self._earlier(pd, buffer, right)

    def locate(self, pd, buffer, right, length):
        former = self._earlier(pd, buffer, right)
        if former is None:
            self.spans = super().locate(pd, buffer, right, length)
        else:
            self.spans = former.region.translate(former, buffer.address, length)
        return self.spans

    def read(self, pd, buffer, right, length):
        payload = self._shadow.peek(self.locate(pd, buffer, right, length))
        self.current = payload is not None
        return bytes(length) if payload is None else payload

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
        if buffer.length:
            self.key = buffer.key
        try:
            super().check(pd, buffer, right)
        except ProtectionError:
            for former in self._former.get(buffer.key, ()):
                if former.until >= self.since and former.region.allows(pd, buffer, right):
                    return former
            raise
        return None
