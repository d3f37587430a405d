"""The files that make up a generated HCA."""

from dataclasses import asdict
from importlib import metadata, resources

from verbena.models.spec.presets import Parameters
from verbena.sim.generate.header import c_header
from verbena.sim.generate.reference import register_reference
from verbena.sim.toolchain import Design

TOP = "verbena_hca"


def hca_design(params: Parameters) -> Design:
    from verbena.hdl.hca import Hca

    return Design(TOP, Hca, params)


def hca_files(params: Parameters) -> dict[str, str]:
    """Their text, by name."""
    banner = [
        f"// {TOP}, from Verbena {metadata.version('verbena')} with these parameters:",
        *(f"//   {name} = {value}" for name, value in asdict(params).items()),
    ]
    return {
        f"{TOP}.v": "\n".join([*banner, hca_design(params).verilog()]),
        f"{TOP}.vlt": (resources.files(__package__) / "waivers.vlt").read_text(),
        f"{TOP}.h": c_header(params),
        "registers.md": register_reference(),
    }
