"""UltraScale+: how Yosys maps to it, and what each of its cells costs."""

import re
from collections.abc import Iterator

from verbena.hdl.synth.netlist import REGISTER_MARK, Bit, Cell

# Flattening trims what one block offers and the next ignores. Without DSPs or UltraRAM, nothing escapes the
# count, and without pads or clock buffers it is that of a block inside a larger design.
OPTIONS = "-family xcup -flatten -nodsp -noiopad -noclkbuf"

# Yosys's recipe for ABC thinks a wire cheaper than a LUT's slower pins, so it strings small LUTs together,
# and it spends LUTs on wide multiplexers. This one makes every level costly, as routing does.
_MAPPER = "+&sweep;&synch2;&if,-W,5000"

_LUTS = {
    **dict.fromkeys(["INV", "LUT1", "LUT2", "LUT3", "LUT4", "LUT5", "LUT6", "SRL16E", "SRLC32E"], 1),
    "RAM64X1S": 1,
    "RAM128X1S": 2,
    "RAM256X1S": 4,
    "RAM512X1S": 8,
    "RAM64X1D": 2,
    "RAM128X1D": 4,
    "RAM256X1D": 8,
    "RAM32M": 4,
    "RAM64M": 4,
    "RAM32M16": 8,
    "RAM64M8": 8,
    "RAM32X16DR8": 8,
    "RAM64X8SW": 8,
}
_FLIP_FLOPS = {"FDRE", "FDSE", "FDCE", "FDPE"}
_BLOCK_RAMS = {"RAMB18E2": 0.5, "RAMB36E2": 1.0}
_WIDE_MULTIPLEXERS = {"MUXF7", "MUXF8", "MUXF9"}
_CARRY_CHAINS = {"CARRY4", "CARRY8"}

KNOWN_CELLS = {*_LUTS, *_FLIP_FLOPS, *_BLOCK_RAMS, *_WIDE_MULTIPLEXERS, *_CARRY_CHAINS}


def stages(top: str, *, stock: bool = False) -> dict[str, list[str]]:
    """The commands that turn design.v into memories.json and netlist.json, by what they are doing.

    `stock` leaves the mapping to LUTs as Yosys ships it.
    """
    synth = f"synth_xilinx {OPTIONS} -top {top}{'' if stock else ' -nowidelut'}"
    tuning = [] if stock else [f"scratchpad -set abc9.script {_MAPPER}", "scratchpad -set abc9.verify 0"]
    return {
        "reading the Verilog": [
            "read_verilog design.v",
            f"{synth} -run :prepare",
            "proc",
            # Once flattened, a register has a name in every block that it reaches. This marks its own.
            f"setattr -set {REGISTER_MARK} 1 t:$dff %co:+[Q] w:* %i",
        ],
        "flattening and optimising": [f"{synth} -run prepare:map_memory", "json -o memories.json t:$mem_v2"],
        "mapping memories and arithmetic": [f"{synth} -run map_memory:map_luts"],
        "mapping logic to LUTs": [*tuning, f"{synth} -run map_luts:check"],
        "writing the netlist": ["delete t:$scopeinfo", f"json -o netlist.json {top}"],
    }


def luts(cell: Cell) -> int:
    return _LUTS.get(cell.type, 0)


def flip_flops(cell: Cell) -> int:
    return int(cell.type in _FLIP_FLOPS)


def block_rams(cell: Cell) -> float:
    """In BRAM36."""
    return _BLOCK_RAMS.get(cell.type, 0)


def holds_state(cell: Cell) -> bool:
    return cell.type.startswith(("FD", "RAM", "SRL"))


def levels(cell: Cell) -> int:
    """What a path through the cell adds. Reading a LUT RAM is one level, like any other use of a LUT."""
    return min(luts(cell), 1)


def arcs(cell: Cell) -> Iterator[tuple[Bit, list[Bit]]]:
    """Each output bit that follows inputs within the cycle, with those inputs."""
    if cell.type in _FLIP_FLOPS or cell.type in _BLOCK_RAMS:
        return
    for port, bits in cell.outputs.items():
        for index, bit in enumerate(bits):
            if cell.type in _CARRY_CHAINS:
                carried = cell.inputs["DI"][: index + (port == "CO")]
                yield bit, [*_pins(cell, "CI.*|CYINIT"), *cell.inputs["S"][: index + 1], *carried]
            elif not holds_state(cell):
                yield bit, _pins(cell, ".*")
            elif port != "Q31":
                yield bit, _pins(cell, _read_address(port))


def _read_address(output: str) -> str:
    if output.startswith("DO"):
        return f"ADDR{output[2:]}"
    return r"DPRA\d*" if output == "DPO" else r"A\d*"


def _pins(cell: Cell, pattern: str) -> list[Bit]:
    return [bit for port, bits in cell.inputs.items() if re.fullmatch(pattern, port) for bit in bits]
