"""A flat netlist, read from Yosys's JSON."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

REGISTER_MARK = "verbena_register"

Bit = int | str
"""A net's number, or a constant such as "0"."""


@dataclass(frozen=True, eq=False)
class Cell:
    name: str
    type: str
    inputs: dict[str, list[Bit]]
    outputs: dict[str, list[Bit]]


def _cell(name: str, cell: Mapping[str, Any]) -> Cell:
    ports: dict[str, dict[str, list[Bit]]] = {"input": {}, "output": {}}
    for port, bits in cell["connections"].items():
        ports[cell["port_directions"][port]][port] = bits
    return Cell(name, cell["type"], ports["input"], ports["output"])


class Netlist:
    def __init__(self, module: Mapping[str, Any]) -> None:
        self.cells = [_cell(name, cell) for name, cell in module["cells"].items()]
        self.drivers = {bit: cell for cell in self.cells for bits in cell.outputs.values() for bit in bits}
        self.inputs, self.outputs = (
            {name: port["bits"] for name, port in module["ports"].items() if port["direction"] == direction}
            for direction in ("input", "output")
        )
        self.names: dict[Bit, str] = {}
        """The most telling of each net's names, with its blocks before it, as in `link.parser.state[2]`."""

        def merit(name: str) -> tuple[bool, bool, int]:
            is_register = REGISTER_MARK in module["netnames"][name]["attributes"]
            return is_register, name in module["ports"], -len(name)

        for name in sorted(module["netnames"], key=merit):
            net = module["netnames"][name]
            if merit(name)[0] or not re.search(r"(^|\.)[$_]", name):
                for index, bit in enumerate(net["bits"]):
                    self.names[bit] = f"{name}[{index}]" if len(net["bits"]) > 1 else name
