"""Address handles, and the paths that they and connected QPs hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from verbena.models.spec import headers, registers, rings
from verbena.models.spec.headers import Framing
from verbena.sim.verbs.addresses import IPV4_MAPPED, gid_number, gid_text, group_mac, is_ipv4, mac_number
from verbena.sim.verbs.mr import PD
from verbena.sim.verbs.objects import Resource, opened, require
from verbena.sim.verbs.types import WC, AHAttr, VerbsError, checked

if TYPE_CHECKING:
    from verbena.sim.verbs.adapter import Adapter


class AH(Resource):
    """Where a UD send goes."""

    def __init__(self, pd: PD, attr: AHAttr) -> None:
        self.pd, self.context, self.attr = opened(pd, PD), pd.context, attr
        self._node = node = pd._node
        require(node.params, "ud", "an address handle")
        path = checked_path(node, attr)
        self.handle = node._ahs.pick("handle", None)
        path.setdefault("udp_sport", source_port(self.handle))
        self._set(valid=1, pd=pd.handle, dest_mac=next_hop(node, attr), **path)
        node._ahs.add(self.handle, self)

    @classmethod
    def from_wc(
        cls, pd: PD, wc: WC, grh: Any, *, dmac: str | None = None, sgid_index: int | None = None
    ) -> Self:
        """The way back to the sender of a UD receive. `grh` holds the start of its buffer.

        A completion does not tell the VLAN, so an address that is on several needs `sgid_index`.
        """
        node = opened(pd, PD)._node
        if not isinstance(wc, WC) or wc.framing is None:
            raise VerbsError(f"{wc!r} is not a UD receive that succeeded")
        source, destination, fields = _network_header(wc.framing, grh)
        if sgid_index is None:
            sgid_index = _answering_entry(node, wc.framing, source, destination)
        return cls(
            pd, AHAttr(dgid=gid_text(source), dmac=dmac, sgid_index=sgid_index, hop_limit=255, **fields)
        )

    def __repr__(self) -> str:
        return f"AH {self.handle} of {self.context}"

    def _set(self, **fields: int) -> None:
        self._node._run(registers.Command.SET_HANDLE, registers.HANDLE, handle=self.handle, **fields)

    def _destroy(self) -> None:
        self._set(valid=0)
        self._node._ahs.remove(self.handle)


def checked_path(node: Adapter, attr: AHAttr) -> dict[str, int]:
    """The fields of a path, but for `dest_mac` and a `udp_sport` that is left to the driver."""
    if not isinstance(attr, AHAttr):
        raise VerbsError(f"ah_attr is {attr!r}; it must be an AHAttr")
    source, gid = node._gid("sgid_index", attr.sgid_index), gid_number(attr.dgid)
    if source.version == 2 and is_ipv4(gid) != is_ipv4(source.gid):
        raise VerbsError(
            f"dgid {attr.dgid} is of another IP version than GID entry {attr.sgid_index}, {source}"
        )
    if attr.dmac is not None:
        mac_number(attr.dmac)
    names = ["traffic_class", "hop_limit", "flow_label", "sgid_index"]
    names += [name for name in ("udp_sport", "pcp") if getattr(attr, name) is not None]
    path = {name: checked(name, getattr(attr, name), 0, registers.HANDLE[name].mask) for name in names}
    return {"dest_gid": gid, "pcp": path["traffic_class"] >> 5} | path


def next_hop(node: Adapter, attr: AHAttr) -> int:
    """The MAC address for a path that has been checked. Time passes if the network must be asked."""
    if attr.dmac is not None:
        return mac_number(attr.dmac)
    return node._known_mac(gid_number(attr.dgid)) or mac_number(node._neighbour(attr.dgid, attr.sgid_index))


def source_port(entropy: int) -> int:
    return 0xC000 | entropy % 0x3FFF


def _answering_entry(node: Adapter, framing: Framing, source: int, destination: int) -> int:
    """The GID entry that a packet was for. For multicast, the one with the longest prefix of its source."""
    distances = {
        index: (entry.gid ^ source).bit_length()
        for index, entry in enumerate(node._gids)
        if entry and entry.framing is framing and (entry.gid == destination or group_mac(destination))
    }
    if not distances:
        raise VerbsError(f"{node} has no {framing.name} GID entry for {gid_text(destination)}")
    return min(distances, key=distances.__getitem__)


def _network_header(framing: Framing, grh: Any) -> tuple[int, int, dict[str, Any]]:
    """The source and destination GIDs in a GRH area, and the attributes that an answer repeats."""
    try:
        area = bytes(memoryview(grh).cast("B")[: rings.GRH_AREA_BYTES])
    except TypeError:
        area = b""
    if len(area) < rings.GRH_AREA_BYTES:
        raise VerbsError(f"grh must be the first {rings.GRH_AREA_BYTES} bytes of the receive's buffer")
    if framing is Framing.ROCE_V2_IPV4:
        ip = headers.IPV4.unpack(area[-headers.IPV4.size :])
        source, destination, flow_label = IPV4_MAPPED | ip["src"], IPV4_MAPPED | ip["dst"], 0
    else:
        ip = headers.IPV6.unpack(area)
        source, destination, flow_label = ip["src"], ip["dst"], ip["flow_label"]
    # The ECN bits tell what happened on the way here, so an answer leaves them out.
    return source, destination, {"traffic_class": ip["dscp"] << 2, "flow_label": flow_label}
