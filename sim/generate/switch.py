"""The files that make up a generated switch."""

from dataclasses import asdict

from verbena.models.spec.switch import SwitchParameters
from verbena.sim.generate.files import design_files
from verbena.sim.generate.header import switch_header
from verbena.sim.toolchain import Design

TOP = "verbena_switch"


def switch_design(params: SwitchParameters) -> Design:
    from verbena.hdl.switch.top import Switch

    return Design(TOP, Switch, params)


def switch_files(params: SwitchParameters) -> dict[str, str]:
    return design_files(switch_design(params), asdict(params), switch_header(params))
