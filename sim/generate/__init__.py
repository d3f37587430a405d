"""What an FPGA project and its driver take from Verbena: the Verilog, a C header and the reference."""

from verbena.models.spec.presets import Parameters
from verbena.sim.toolchain import Design

TOP = "verbena_hca"


def hca_design(params: Parameters) -> Design:
    from verbena.hdl.hca import Hca

    return Design(TOP, Hca, params)
