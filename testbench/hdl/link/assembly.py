"""Several blocks side by side in one top, so that their benches share one build."""

from amaranth.hdl import Const, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class Assembly(wiring.Component):
    """A block's `i.valid` is the port `NAME_i_valid`. Its members that are `hidden` get no port."""

    def __init__(self, blocks, hidden=()):
        self._blocks = blocks
        self._ports = {
            "_".join((name, *path)): (member.flow, Value.cast(value))
            for name, block in self._blocks.items()
            for path, member, value in block.signature.flatten(block)
            if not isinstance(value, Const) and path[0] not in hidden
        }
        super().__init__({name: flow(len(value)) for name, (flow, value) in self._ports.items()})

    def elaborate(self, platform):
        m = Module()
        for name, block in self._blocks.items():
            m.submodules[name] = block
        for name, (flow, inner) in self._ports.items():
            outer = getattr(self, name)
            m.d.comb += {In: inner.eq(outer), Out: outer.eq(inner)}[flow]
        return m
