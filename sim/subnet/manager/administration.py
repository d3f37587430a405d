"""The subnet administrator (SA): the answers to path queries and multicast joins."""

from itertools import islice

from verbena.models.spec import mad as spec
from verbena.models.spec.mad import MC_MEMBER_RECORD, PATH_RECORD, Attribute, Method, MgmtClass, Status, table
from verbena.sim.subnet.mad import Mad, Peer
from verbena.sim.subnet.manager.devices import Fields
from verbena.sim.subnet.manager.discovery import Fabric
from verbena.sim.subnet.manager.groups import Groups
from verbena.sim.subnet.manager.paths import find_paths
from verbena.sim.subnet.manager.queries import RefusedError, given
from verbena.sim.subnet.manager.settings import Settings

# A table is sent by the multi-packet protocol even when it takes one.
_RMPP = table(
    "RMPP", ("version", 8), ("type", 8), ("response_time", 5), ("last", 1), ("first", 1), ("active", 1),
    ("status", 8), ("segment", 32), ("length", 32),
)  # fmt: skip
_ONLY_SEGMENT = {
    "version": 1,
    "type": 1,
    "response_time": 31,
    "last": 1,
    "first": 1,
    "active": 1,
    "segment": 1,
}
_SA_HEADER_BYTES = 20
_TABLE_PATHS = spec.LAYOUTS[MgmtClass.ADMINISTRATION]["data"].width // PATH_RECORD.bits


def is_request(mad: Mad) -> bool:
    """As opposed to a client's acknowledgement of a table."""
    rmpp = _RMPP.decode(mad.rmpp)
    return not rmpp["active"] or rmpp["type"] == _ONLY_SEGMENT["type"]


def is_membership(mad: Mad) -> bool:
    return mad.attribute == Attribute.MC_MEMBER_RECORD


def is_rejoin(mad: Mad) -> bool:
    return is_membership(mad) and mad.method == Method.SET and "mlid" in given(MC_MEMBER_RECORD, mad)


class Administrator:
    def __init__(self, fabric: Fabric, settings: Settings) -> None:
        self._fabric, self._settings = fabric, settings
        self.groups = Groups(fabric, settings.hoq_life)
        self._last_leave: dict[int, Mad] = {}
        """The answer to each LID's. It is kept for a retry, which would otherwise be refused."""

    def answer(self, mad: Mad, sender: Peer) -> Mad:
        """The fabric must be routed."""
        try:
            return self._serve(mad, sender)
        except RefusedError as refusal:
            return mad.answer(b"", refusal.status)

    def _serve(self, mad: Mad, sender: Peer) -> Mad:
        if mad.class_version != spec.CLASS_VERSIONS[MgmtClass.ADMINISTRATION]:
            raise RefusedError(Status.BAD_VERSION)
        match mad.attribute, mad.method:
            case Attribute.PATH_RECORD, Method.GET:
                paths = self._paths(given(PATH_RECORD, mad) | {"paths": 1}, 1, Status.TOO_MANY_RECORDS)
                if not paths:
                    raise RefusedError(Status.NO_RECORDS)
                return _carrying(mad, paths, PATH_RECORD.size)
            case Attribute.PATH_RECORD, Method.GET_TABLE:
                paths = self._paths(given(PATH_RECORD, mad), _TABLE_PATHS, Status.NO_RESOURCES)
                rmpp = _RMPP.encode(length=_SA_HEADER_BYTES + len(paths), **_ONLY_SEGMENT)
                return _carrying(mad, paths, PATH_RECORD.size).replace(rmpp=rmpp)
            case Attribute.MC_MEMBER_RECORD, Method.SET:
                return self._membership(mad, sender)
            case Attribute.MC_MEMBER_RECORD, Method.DELETE:
                last = self._last_leave.get(sender.lid)
                if not last or last.tid != mad.tid:
                    last = self._last_leave[sender.lid] = self._membership(mad, sender)
                return last
        raise RefusedError(Status.BAD_ATTRIBUTE)

    def _paths(self, query: Fields, most: int, excess: Status) -> bytes:
        paths = list(islice(find_paths(self._fabric, self._settings, query), most + 1))
        if len(paths) > most:
            raise RefusedError(excess)
        return b"".join(PATH_RECORD.pack(**path) for path in paths)

    def _membership(self, mad: Mad, sender: Peer) -> Mad:
        if not (host := self._fabric.at(sender.lid)):
            raise RefusedError(Status.INVALID_REQUEST)
        change = self.groups.join if mad.method == Method.SET else self.groups.leave
        record = change(host, given(MC_MEMBER_RECORD, mad))
        return _carrying(mad, MC_MEMBER_RECORD.pack(**record), MC_MEMBER_RECORD.size)


def _carrying(request: Mad, records: bytes, record_bytes: int) -> Mad:
    return request.answer(records, sm_key=0, attribute_offset=-(-record_bytes // 8))
