"""Lattice's ECP5, whose LUTs have four inputs."""

from verbena.hdl.synth.family import Family, pins
from verbena.hdl.synth.netlist import Bit, Cell


class Ecp5(Family):
    command = "synth_lattice -family ecp5 -nodsp"
    labels = "coarse", "map_ram"
    block_ram_name = "DP16KD"
    flip_flop_cells = frozenset({"TRELLIS_FF"})
    lut_ram_cells = frozenset({"TRELLIS_DPR16X4"})
    carry_cells = frozenset({"CCU2C"})
    multiplexer_cells = frozenset({"PFUMX", "L6MUX21"})

    def __init__(self) -> None:
        # A LUT RAM takes a third slice for its write port.
        self.lut_costs = {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6}
        self.block_ram_costs = {"DP16KD": 1.0, "PDPW16KD": 1.0}

    def _carry_sources(self, cell: Cell, output: str, index: int) -> list[Bit]:
        return pins(cell, "CIN|[A-D]0" if output == "S0" else ".*")

    def _read_address(self, output: str) -> str:
        return "RAD"


ECP5 = Ecp5()
