"""`verbena generate`."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from verbena.models.spec.presets import DEFAULT_PRESET
from verbena.sim.cli import common
from verbena.sim.generate.hca import hca_files


class Product(StrEnum):
    HCA = "hca"


def command(
    product: Annotated[Product, typer.Argument(metavar="DESIGN", help="What to generate: hca.")],
    folder: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="Made if need be.")] = Path(),
    preset: common.PresetOption = DEFAULT_PRESET,
    settings: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Write the Verilog with its lint waivers, the C header and the register reference."""
    params = common.parameters(preset, settings)
    folder.mkdir(parents=True, exist_ok=True)
    files = {folder / name: text for name, text in hca_files(params).items()}
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")
    if as_json:
        common.print_json({"design": product, "parameters": asdict(params), "files": list(map(str, files))})
    else:
        common.print_table(["file", ">lines"], [(path, text.count("\n")) for path, text in files.items()])
