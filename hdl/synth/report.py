"""Area by block, where each memory went, and the deepest paths.

Mapping to LUTs erases the blocks' boundaries, and only registers and memories keep their names. So logic is
counted with the state that it feeds, and shared equally if that is in several blocks.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from verbena.hdl.synth.family import Family
from verbena.hdl.synth.netlist import Bit, Cell, Netlist

Place = tuple[str, ...]
"""The names of the submodules that lead to a block. The top's is empty."""


@dataclass(frozen=True)
class Path:
    levels: int
    steps: list[str]
    """Where it starts, each cell on the way with its output's name if it has one, and where it ends."""


@dataclass(frozen=True)
class Block:
    """Its figures include its submodules'."""

    name: str
    luts: int
    ram_luts: int
    """Those of `luts` that are memories or shift registers."""
    ffs: int
    bram: float
    path: Path
    """The deepest that ends in it."""


@dataclass(frozen=True)
class Memory:
    name: str
    rows: int
    width: int
    kind: str
    luts: int
    bram: float


@dataclass(frozen=True)
class Report:
    total: Block
    blocks: list[Block]
    memories: list[Memory]


def analyse(module: Mapping[str, Any], memory_cells: Mapping[str, Any], family: Family) -> Report:
    """`module` is the mapped design, and `memory_cells` are its memories before mapping, as Yosys's JSON."""
    netlist = Netlist(module)
    if unknown := {cell.type for cell in netlist.cells} - family.known_cells:
        raise ValueError(f"the netlist has cells whose cost is not known: {', '.join(sorted(unknown))}")
    logic = _Logic(netlist, family)
    total, *blocks = _blocks(logic)
    return Report(total, blocks, list(_memories(netlist, memory_cells, family)))


def name_of(cell: Cell, netlist: Netlist, family: Family) -> str | None:
    """That of its memory, or of its output."""
    if family.is_memory(cell):
        return _memory_of(cell)
    names = (netlist.names.get(bit) for bits in cell.outputs.values() for bit in bits)
    return next(filter(None, names), None)


def _memory_of(cell: Cell) -> str:
    """The cells of a memory are named after it, with their positions in it appended."""
    return re.sub(r"(\.\d+)+(\..*)?$", "", cell.name)


def _memories(netlist: Netlist, memory_cells: Mapping[str, Any], family: Family) -> Iterator[Memory]:
    parts = defaultdict(list)
    for cell in netlist.cells:
        if family.is_memory(cell):
            parts[_memory_of(cell)].append(cell)
    for name, memory in sorted(memory_cells.items()):
        rows, width, writers = (int(memory["parameters"][key], 2) for key in ("SIZE", "WIDTH", "WR_PORTS"))
        luts, bram = sum(map(family.luts, parts[name])), sum(map(family.block_rams, parts[name]))
        kind = "block RAM" if bram else "LUT RAM" if luts else "flip-flops" if writers else "logic"
        yield Memory(name, rows, width, kind, luts, bram)


class _Logic:
    """The netlist as a graph of what follows what within a cycle."""

    def __init__(self, netlist: Netlist, family: Family) -> None:
        self.netlist, self.family = netlist, family
        self.fan_in = {bit: inputs for cell in netlist.cells for bit, inputs in family.arcs(cell)}
        self.order = [bit for bit in TopologicalSorter(self.fan_in).static_order() if bit in self.fan_in]
        self.depth: dict[Bit, int] = defaultdict(int)
        for bit in self.order:
            deepest = max((self.depth[source] for source in self.fan_in[bit]), default=0)
            self.depth[bit] = deepest + family.levels(netlist.drivers[bit])

    def state_name(self, cell: Cell) -> str:
        return name_of(cell, self.netlist, self.family) or f"unnamed {cell.type}"

    def place(self, cell: Cell) -> Place:
        return tuple(self.state_name(cell).split(".")[:-1])

    def ends(self) -> Iterator[tuple[Place, str, list[Bit]]]:
        """Every pin at which a path ends."""
        for name, bits in self.netlist.outputs.items():
            yield (), name, bits
        for cell in filter(self.family.holds_state, self.netlist.cells):
            place, name = self.place(cell), self.state_name(cell)
            for port, bits in cell.inputs.items():
                yield place, f"{name} (pin {port})", bits

    def owners(self) -> dict[Cell, set[Place]]:
        fed: dict[Bit, set[Place]] = defaultdict(set)
        for place, _, bits in self.ends():
            for bit in bits:
                fed[bit].add(place)
        owners: dict[Cell, set[Place]] = defaultdict(set)
        for cell in filter(self.family.holds_state, self.netlist.cells):
            owners[cell] = {self.place(cell)}
        for bit in reversed(self.order):
            cell = self.netlist.drivers[bit]
            if not self.family.holds_state(cell):
                owners[cell] |= fed[bit]
                for source in self.fan_in[bit]:
                    fed[source] |= fed[bit]
        return owners

    def path(self, bit: Bit, end: str) -> Path:
        levels, steps = self.depth[bit], [end]
        while self.fan_in.get(bit):
            cell = self.netlist.drivers[bit]
            name = self.state_name(cell) if self.family.holds_state(cell) else self.netlist.names.get(bit)
            steps.append(f"{cell.type} {name}" if name else cell.type)
            bit = max(self.fan_in[bit], key=lambda source: (self.depth[source], isinstance(source, int)))
        start = self.netlist.drivers.get(bit)
        steps.append(self.state_name(start) if start else self.netlist.names.get(bit, "a constant"))
        return Path(levels, steps[::-1])


def _enclosing(place: Place) -> list[Place]:
    return [place[:length] for length in range(len(place) + 1)]


def _blocks(logic: _Logic) -> Iterator[Block]:
    """The top first, and each block before its submodules."""
    costs: dict[Place, list[float]] = defaultdict(lambda: [0, 0, 0, 0], {(): [0, 0, 0, 0]})
    family, owners = logic.family, logic.owners()
    for cell in logic.netlist.cells:
        luts, places = family.luts(cell), owners[cell] or {()}
        cost = (luts, luts * family.holds_state(cell), family.flip_flops(cell), family.block_rams(cell))
        for place in places:
            for block in _enclosing(place):
                costs[block] = [had + new / len(places) for had, new in zip(costs[block], cost, strict=True)]

    deepest: dict[Place, tuple[Bit, str]] = {}
    for place, name, bits in logic.ends():
        bit = max(bits, key=logic.depth.__getitem__, default="0")
        for block in _enclosing(place):
            if block not in deepest or logic.depth[bit] > logic.depth[deepest[block][0]]:
                deepest[block] = bit, name

    for block, (all_luts, ram_luts, ffs, bram) in sorted(costs.items()):
        path = logic.path(*deepest[block]) if block in deepest else Path(0, [])
        yield Block(".".join(block), round(all_luts), round(ram_luts), round(ffs), bram, path)
