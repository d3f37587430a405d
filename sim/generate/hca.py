"""The files that make up a generated HCA."""

from dataclasses import asdict

from verbena.models.spec.presets import Parameters
from verbena.sim.generate.files import design_files
from verbena.sim.generate.header import hca_header
from verbena.sim.toolchain import Design

TOP = "verbena_hca"


def hca_design(params: Parameters) -> Design:
    from verbena.hdl.hca import Hca

    return Design(TOP, Hca, params)


def hca_files(params: Parameters) -> dict[str, str]:
    return design_files(hca_design(params), asdict(params), hca_header(params))
