"""The crossbar: joins every input to every output."""

from amaranth.hdl import Module, ShapeLike
from amaranth.lib import data

from verbena.hdl.switch.input import Input
from verbena.hdl.switch.layouts import CoreShape
from verbena.hdl.switch.output import Output


def core(
    m: Module, shape: CoreShape, *, note: data.StructLayout, ticket: ShapeLike
) -> tuple[list[Input], list[Output]]:
    """Adds the inputs and outputs to `m`. A personality drives each `sorter` and `dispatcher`."""
    inputs = [Input(shape, number, note) for number in range(shape.ports)]
    outputs = [Output(shape, number, ticket) for number in range(shape.ports)]
    for number, (source, sink) in enumerate(zip(inputs, outputs, strict=True)):
        m.submodules[f"input{number}"], m.submodules[f"output{number}"] = source, sink
        m.d.comb += [each.bids[number].eq(sink.bid) for each in inputs]
        m.d.comb += [each.offers[number].eq(source.offer) for each in outputs]
        m.d.comb += [each.beats[number].eq(source.beat) for each in outputs]
    return inputs, outputs
