"""`make waves`, as far as it goes without a screen."""

import re

import pywellen

from verbena.testbench import waves

IDLE_IN_A_WRITE = {"clock", "responder", "replier"}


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


def test_waves_are_for_one_test(capsys):
    assert waves.main(["--test", "hca"]) == 2
    assert "waves are for one" in capsys.readouterr().err
