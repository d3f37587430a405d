"""`make waves`, as far as it goes without a screen."""

import re

import pytest
import pywellen

from verbena.models.spec.presets import PRESETS
from verbena.testbench import waves
from verbena.testbench.hca.tb_hca import design

IDLE_IN_A_WRITE = {"clock", "responder", "replier"}


@pytest.mark.thorough
def test_the_layout_follows_a_write_from_doorbell_to_completion(tmp_path, monkeypatch, capsys):
    for screen in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(screen, raising=False)
    assert waves.main(["--out", str(tmp_path), "--preset", "roce10"]) == 0
    [trace] = tmp_path.glob("*.fst")
    assert f"surfer {trace}" in capsys.readouterr().out

    wanted = [f"verbena_hca.{name}" for names in waves.LAYOUT.values() for name in names]
    assert re.findall(r"variable_add (\S+)", trace.with_suffix(".sucl").read_text()) == wanted
    assert re.findall(r"(?m)^(verbena_hca[\w.]+)", trace.with_suffix(".gtkw").read_text()) == wanted

    signals = {var.full_name: var for var in pywellen.Waveform(str(trace)).all_vars()}
    assert set(wanted) <= signals.keys()
    for heading, (valid, *_) in waves.LAYOUT.items():
        if heading not in IDLE_IN_A_WRITE:
            assert any(value == 1 for _, value in signals[f"verbena_hca.{valid}"].signal), heading


def test_the_layout_names_signals_that_the_verilog_has():
    verilog = design(PRESETS["roce10"]).verilog()
    modules = dict(re.findall(r"(?ms)^module verbena_hca(\w*)\((.*?)^endmodule", verilog))
    for name in (name for names in waves.LAYOUT.values() for name in names):
        *scopes, signal = name.split(".")
        module = modules["".join(f"__{scope}" for scope in scopes)]
        assert re.search(rf"(?m)^  (wire|reg|input|output) (\[\d+:0\] )?{signal}\b", module), name


def test_waves_are_for_one_test(capsys):
    assert waves.main(["--test", "hca"]) == 2
    assert "waves are for one" in capsys.readouterr().err
