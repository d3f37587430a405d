"""The tables that say where a packet goes, and on which VL."""

from collections import defaultdict

from verbena.models.spec.port import FIRST_MULTICAST_LID, MANAGEMENT_VL, PERMISSIVE_LID
from verbena.models.spec.switch import ROUTE_TOP, SwitchParameters
from verbena.models.wire import Header


def is_multicast(lrh: Header, dest: int) -> bool:
    return not dest and FIRST_MULTICAST_LID <= lrh.dlid < PERMISSIVE_LID and lrh.vl != MANAGEMENT_VL


class Tables:
    def __init__(self, params: SwitchParameters) -> None:
        self._params = params
        self.top = ROUTE_TOP.reset()
        self.routes: dict[int, int] = {}
        self.groups: dict[int, int] = {}
        """A mask of ports, by the multicast LID less 0xC000."""
        self.sl_to_vl: defaultdict[tuple[int, int], list[int]] = defaultdict(lambda: [0, 0])
        """The two words for each input and output."""

    def outputs(self, source: int, lrh: Header, dest: int) -> list[int]:
        """`dest` is port 0's `tdest`."""
        ports = range(self._params.ports + 1)
        if dest:
            named = [dest]
        elif lrh.dlid == PERMISSIVE_LID and lrh.vl == MANAGEMENT_VL:
            named = [0]
        elif is_multicast(lrh, dest):
            mask = self.groups.get(lrh.dlid - FIRST_MULTICAST_LID, 0)
            named = [port for port in ports if mask >> port & 1]
        elif 1 <= lrh.dlid <= self.top and lrh.dlid in self.routes:
            named = [self.routes[lrh.dlid]]
        else:
            named = []
        return [port for port in named if port in ports and port != source]

    def vl(self, source: int, output: int, lrh: Header) -> int | None:
        """None if the packet has no VL at that output."""
        if lrh.vl == MANAGEMENT_VL:
            return MANAGEMENT_VL
        if output == 0:
            return 0
        vl = self.sl_to_vl[source, output][lrh.sl // 8] >> 4 * (lrh.sl % 8) & 0xF
        return vl if vl < self._params.lanes else None
