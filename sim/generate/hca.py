"""The files that make up a generated HCA."""

from dataclasses import asdict
from importlib import resources

from verbena.models.spec.presets import Parameters
from verbena.sim.generate.files import design_files
from verbena.sim.generate.header import hca_header
from verbena.sim.toolchain import Design

TOP = "verbena_hca"
DRIVER = ("verbena_driver.h", "verbena_driver.c", "verbena_example.c")


def hca_design(params: Parameters) -> Design:
    from verbena.hdl.hca import Hca

    return Design(TOP, Hca, params)


def driver_files() -> dict[str, str]:
    """They are the same for every build, and learn its parameters from the header."""
    folder = resources.files(__package__) / "driver"
    return {name: (folder / name).read_text(encoding="utf-8") for name in DRIVER}


def hca_files(params: Parameters) -> dict[str, str]:
    return design_files(hca_design(params), asdict(params), hca_header(params)) | driver_files()
