"""The files that every generated design has."""

from collections.abc import Mapping
from importlib import metadata, resources
from string import Template

from verbena.sim.generate.reference import register_reference
from verbena.sim.toolchain import Design


def design_files(design: Design, params: Mapping[str, object], header: str) -> dict[str, str]:
    """Their text, by name."""
    top = design.name
    banner = [
        f"// {top}, from Verbena {metadata.version('verbena')} with these parameters:",
        *(f"//   {name} = {value}" for name, value in params.items()),
    ]
    waivers = Template((resources.files(__package__) / "waivers.vlt").read_text())
    return {
        f"{top}.v": "\n".join([*banner, design.verilog()]),
        f"{top}.vlt": waivers.substitute(top=top),
        f"{top}.h": header,
        "registers.md": register_reference(),
    }
