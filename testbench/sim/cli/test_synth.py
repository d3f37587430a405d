"""`verbena synth`, with Yosys, on a block whose cost is known."""

import json

import pytest

from verbena.sim.cli import main

BLOCK = """
from amaranth import Module, Signal
from amaranth.lib.wiring import Component, In, Out
from verbena.hdl.stream.ram import ram

class Parity(Component):
    i: In(36)
    o: Out(1)
    ignored: Out(36)

    def elaborate(self, platform):
        m = Module()
        m.d.sync += [self.o.eq(self.i.xor()), self.ignored.eq(~self.i)]
        return m

class Known(Component):
    def __init__(self, qps):
        self.rows = qps
        super().__init__({"word": In(36), "at": In(20), "odd": Out(1), "small": Out(7)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.parity = parity = Parity()
        big, small = ram(m, "big", 36, self.rows), ram(m, "little", 7, 64, registered=False)
        for write, read in (big, small):
            m.d.comb += [write.addr.eq(self.at), write.data.eq(self.word), write.en.eq(1)]
            m.d.comb += read.addr.eq(self.at[10:])
        m.d.comb += [parity.i.eq(big[1].data), self.odd.eq(parity.o), self.small.eq(small[1].data)]
        return m
"""


@pytest.fixture
def synth(tmp_path, monkeypatch, capsys):
    (tmp_path / "known_block.py").write_text(BLOCK)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda *options: (main(["synth", "known_block:Known", *options]), *capsys.readouterr())


def test_the_figures_are_the_known_ones(synth):
    status, out, _ = synth("--json")
    result = json.loads(out)
    assert (status, result["ffs"], result["bram"], result["ram_luts"], result["fmax_mhz"]) == (
        0,
        1,
        1,
        8,
        None,
    )
    assert [(m["name"], m["kind"]) for m in result["memories"]] == [
        ("big", "block RAM"),
        ("little", "LUT RAM"),
    ]
    [parity] = result["blocks"]
    assert parity["name"] == "parity"
    assert result["luts"] == parity["luts"] + 8 >= 7 + 8
    assert result["lut_levels"] == parity["path"]["levels"] >= 2
    assert (result["longest_path"][0], result["longest_path"][-1]) == ("big", "parity.o (pin D)")

    assert synth("--max-luts", str(result["luts"]), "--max-levels", str(result["lut_levels"]))[0] == 0
    for option, key in (("--max-luts", "luts"), ("--max-levels", "lut_levels")):
        status, out, err = synth(option, str(result[key] - 1))
        assert status == 1
        assert "over budget" in err
        assert "parity.o (pin D)" in out
