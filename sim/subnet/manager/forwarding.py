"""The switches' forwarding tables: from the fabric to a graph, and from its routes to SMPs."""

import struct
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from verbena.models.spec.mad_subnet import LINEAR_BLOCK, MULTICAST_BLOCK, SWITCH_INFO, SmpAttribute
from verbena.models.spec.port import FIRST_MULTICAST_LID
from verbena.models.spec.switch import NO_ROUTE
from verbena.sim.subnet.manager import routing
from verbena.sim.subnet.manager.devices import Device, Port
from verbena.sim.subnet.manager.discovery import Fabric
from verbena.sim.subnet.manager.groups import Group
from verbena.sim.subnet.manager.smps import Smps
from verbena.sim.subnet.manager.tasks import gather

_LINEAR, _MULTICAST = SmpAttribute.LINEAR_TABLE, SmpAttribute.MULTICAST_TABLE
_MASK_PORTS = 16
_NO_ROUTES = bytes([NO_ROUTE]) * LINEAR_BLOCK


class Forwarding:
    """For one state of the fabric."""

    def __init__(self, smps: Smps, fabric: Fabric, lids: Mapping[Device, range]) -> None:
        self._smps = smps
        # In the order of their GUIDs, so that the routes do not depend on where the manager is.
        self._switches = sorted(fabric.switches, key=lambda switch: switch.guid)
        self._numbers = numbers = {switch: number for number, switch in enumerate(self._switches)}
        links: list[dict[int, int]] = [{} for _ in numbers]
        self._ends = {switch.guid: routing.End(numbers[switch], 0, lids[switch]) for switch in numbers}
        for switch, number in numbers.items():
            for port, peer in switch.links():
                if peer.device.is_switch:
                    links[number][port.number] = numbers[peer.device]
                else:
                    self._ends[peer.device.guid] = routing.End(number, port.number, lids[peer.device])
        self._graph = routing.Graph(links, self._ends.values())
        self._top = max(each[-1] for each in lids.values())
        self._blocks = range(self._top // LINEAR_BLOCK + 1)

    async def write_routes(self, engine: str, keep: bool) -> None:
        if not self._switches:
            return
        await gather(
            self._read_block(switch, block)
            for switch in self._switches
            for block in self._blocks
            if switch.inherited and block * LINEAR_BLOCK <= switch.switch_info["linear_top"]
        )
        tables = routing.ROUTINGS[engine](self._graph, self._present_routes() if keep else None)
        await gather(map(self._write_table, self._switches, map(bytes, tables)))

    async def write_trees(self, groups: Iterable[Group]) -> None:
        if self._switches:
            trees = {group.mlid - FIRST_MULTICAST_LID: self._tree(group) for group in groups}
            await gather(self._write_masks(switch, trees) for switch in self._switches)

    async def _read_block(self, switch: Device, block: int) -> None:
        if (_LINEAR, block) not in switch.tables:
            switch.tables[_LINEAR, block] = await self._smps.get(switch, _LINEAR, block)

    def _present_routes(self) -> routing.Tables:
        blocks = (each.tables.get((_LINEAR, n), _NO_ROUTES) for each in self._switches for n in self._blocks)
        return np.frombuffer(b"".join(blocks), np.uint8).reshape(len(self._switches), -1)

    async def _write_table(self, switch: Device, table: bytes) -> None:
        table += _NO_ROUTES
        await gather(
            self._smps.write(switch, _LINEAR, block, table[block * LINEAR_BLOCK :][:LINEAR_BLOCK])
            for block in self._blocks
        )
        if switch.switch_info["linear_top"] != self._top:
            info = switch.switch_info | {"linear_top": self._top, "port_state_change": 0}
            await self._smps.set(switch, SmpAttribute.SWITCH_INFO, 0, SWITCH_INFO.pack(**info))
            switch.switch_info = info

    @cached_property
    def _uplinks(self) -> list[list[Port]]:
        numbers = routing.uplinks(self._graph)
        return [[each.ports[n] for n in ports] for each, ports in zip(self._switches, numbers, strict=True)]

    def _tree(self, group: Group) -> dict[int, set[int]]:
        """Groups take the uplinks in turn, which spreads them over the spines."""
        chosen = (ports[group.mlid % len(ports)] for ports in self._uplinks if ports)
        parents = {
            self._numbers[port.device]: (port.number, self._numbers[port.peer.device], port.peer.number)
            for port in chosen
            if port.peer
        }
        present = group.members.keys() & self._ends.keys()
        receivers = [self._ends[guid] for guid in present if group.reaches(guid)]
        senders = [self._ends[guid] for guid in present if not group.reaches(guid)]
        return routing.multicast_tree(parents, receivers, senders)

    async def _write_masks(self, switch: Device, trees: Mapping[int, Mapping[int, set[int]]]) -> None:
        blocks = {
            position << 28 | block: [0] * MULTICAST_BLOCK
            for position in range(max(switch.ports) // _MASK_PORTS + 1)
            for block in range(switch.switch_info["multicast_cap"] // MULTICAST_BLOCK)
        }
        for index, tree in trees.items():
            block, entry = divmod(index, MULTICAST_BLOCK)
            for port in tree.get(self._numbers[switch], ()) if block in blocks else ():
                blocks[port // _MASK_PORTS << 28 | block][entry] |= 1 << port % _MASK_PORTS
        # The table of a switch that has had no manager is empty.
        await gather(
            self._smps.write(switch, _MULTICAST, modifier, struct.pack(f">{MULTICAST_BLOCK}H", *masks))
            for modifier, masks in blocks.items()
            if any(masks) or switch.inherited or (_MULTICAST, modifier) in switch.tables
        )
