"""From an Amaranth design to a running simulator: the outside tools, Verilog, and cached builds."""

from verbena.sim.toolchain.builds import build, build_library
from verbena.sim.toolchain.cache import progress
from verbena.sim.toolchain.tools import Tool, verilator, yosys
from verbena.sim.toolchain.verilog import Design, to_verilog

__all__ = ["Design", "Tool", "build", "build_library", "progress", "to_verilog", "verilator", "yosys"]
