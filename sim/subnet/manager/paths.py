"""Path records, found by following the forwarding tables."""

from collections.abc import Iterator
from ipaddress import IPv6Network

from verbena.models.spec.mad import Status
from verbena.models.spec.mad_subnet import DEFAULT_GID_PREFIX, LINEAR_BLOCK, SmpAttribute
from verbena.models.spec.port import MANAGEMENT_VL
from verbena.sim.router import unroutable
from verbena.sim.subnet.manager.devices import Device, Fields, Port
from verbena.sim.subnet.manager.discovery import Fabric
from verbena.sim.subnet.manager.queries import DEFAULT_PKEY, RefusedError, capacity, select
from verbena.sim.subnet.manager.settings import Settings

_ECHOED = (
    "service_id_high",
    "service_id_low",
    "flow_label",
    "hop_limit",
    "tclass",
    "pkey",
    "qos_class",
    "sl",
)
_MOST_HOPS = 255


def find_paths(fabric: Fabric, settings: Settings, query: Fields) -> Iterator[Fields]:
    """A pair of ports has a path for each offset from their first LIDs, unless the query gives a LID."""
    if "slid" not in query and "sgid" not in query:
        raise RefusedError(Status.TOO_FEW_COMPONENTS)
    if settings.vl_of(query.get("sl", 0), 1) == MANAGEMENT_VL:
        return
    common = {"pkey": DEFAULT_PKEY, "reversible": 1} | {
        name: query[name] for name in _ECHOED if name in query
    }
    dgid, beyond = query.get("dgid"), {}
    if dgid is not None and dgid >> 64 != settings.gid_prefix and not unroutable(IPv6Network(dgid)):
        # The path to another subnet ends at a router.
        if not (routers := [device.gid for device in fabric if device.is_router]):
            return
        dgid, beyond = min(routers), {"dgid": dgid, "hop_limit": _MOST_HOPS}
    for source, slids in _matches(fabric, query.get("sgid"), query.get("slid")):
        for target, dlids in _matches(fabric, dgid, query.get("dlid")):
            offsets = range(1 if "dlid" in query else max(len(slids), len(dlids)))
            for offset in offsets[: query.get("paths") or None]:
                slid, dlid = slids[offset % len(slids)], dlids[offset % len(dlids)]
                ports = [*_exits(source, target, dlid), *_exits(target, source, slid)]
                ports = ports or [port for port, _ in source.links()]
                if ports and (chosen := select(query, capacity(ports, settings.hoq_life))):
                    ends = {"sgid": source.gid, "dgid": target.gid, "slid": slid, "dlid": dlid}
                    yield common | chosen | ends | beyond


def _matches(fabric: Fabric, gid: int | None, lid: int | None) -> Iterator[tuple[Device, range]]:
    for device in fabric:
        link_local = DEFAULT_GID_PREFIX << 64 | device.guid
        if gid in (None, device.gid, link_local) and (lid is None or lid in device.lids):
            yield device, device.lids if lid is None else range(lid, lid + 1)


def _exits(device: Device, target: Device, lid: int) -> Iterator[Port]:
    """Each port that a packet leaves by."""
    block, entry = divmod(lid, LINEAR_BLOCK)
    while device is not target:
        port = device.home
        if device.is_switch:
            port = device.ports[device.tables[SmpAttribute.LINEAR_TABLE, block][entry]]
        yield port
        assert port.peer, "routes use only links"
        device = port.peer.device
