"""`verbena interop rxe`."""

import json
import os
from pathlib import Path

import pytest

from verbena.models.spec.codes import WrOpcode
from verbena.sim.cli import main
from verbena.sim.interop.linux import bridge, host, losses, nvme, rxe, transfers
from verbena.sim.interop.linux.ends import Settings
from verbena.sim.interop.linux.pair import Pair
from verbena.testbench.sim.interop.sabotage import AWKWARD_FOLDER, only_the_faults_fail

needs_tools = pytest.mark.skipif(bool(host.lack()), reason=host.lack() or "")

SHORT_SET = [
    *("neighbour-responder-ipv6", "send-responder-ipv6", "write-requester-ipv4", "read-responder-ipv4"),
    *("atomic-requester-ipv6", "uc-responder-ipv4", "ud-requester-ipv6", "rnr-requester-ipv4"),
    *("access-error-responder-ipv4", "lost-response-requester-ipv4", "lost-both-responder-ipv4"),
    *("pingpong-server-ipv6", "rping-client-ipv4", "rping-server-ipv6"),
    *("nvme-host-ipv6", "nvme-target-ipv4"),
    *("streamer-first-data", "streamer-write", "streamer-restart"),
]


def refusal(capsys, *arguments):
    assert main(["interop", "rxe", *map(str, arguments)]) == 2
    return capsys.readouterr().err.splitlines()[-1]


def replace_tool(monkeypatch, folder, name, script):
    (path := folder / name).write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def tampered(opcode, change):
    """A case whose one request is changed on the wire, and given a good ICRC."""

    def play(scene):
        pair = Pair(scene, Settings())
        scene.bridge.wire.rewrite(lambda packet: packet.replace(**change(packet)), scene.is_request)
        pair.exchange(pair.plan(opcode, 3))
        return "nothing"

    return play


def never_dropped(scene):
    with pytest.MonkeyPatch.context() as patch:
        true_drop = scene.bridge.wire.drop
        patch.setattr(scene.bridge.wire, "drop", lambda where, **_: true_drop(where, count=0))
        return losses.CASES["lost-ack"](scene)


def never_answered(scene):
    pair = Pair(scene, Settings())
    pair.plan(WrOpcode.SEND, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bridge, "_TIMEOUT_NS", 20_000)
        pair.settle()


def with_a_bad_frame(scene):
    seen = transfers.CASES["neighbour"](scene)
    scene.bridge.wire.send(scene.tap.packets[0].replace(icrc=0))
    return seen


def with_a_wrong_block(scene):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nvme.Disk, "read", lambda disk, lba, count: bytes(512 * count))
        return nvme.run(scene)


overrun = tampered(WrOpcode.RDMA_WRITE, lambda packet: {"payload": packet.payload + b"!", "dma_len": 4})
SABOTAGE = {
    "guard-at-linux": (overrun, True, "byte 75 at Linux is 0x21"),
    "guard-at-node": (overrun, False, "byte 75 at the RTL is 0x21"),
    "wrong-imm": (tampered(WrOpcode.SEND_WITH_IMM, lambda _: {"imm": 7}), True, "imm_data 7"),
    "no-drop": (never_dropped, True, "came to be dropped"),
    "silence": (never_answered, False, "probe has not answered after 20 us"),
    "bad-frame": (with_a_bad_frame, False, "rx_icrc_error"),
    "wrong-block": (with_a_wrong_block, False, "what Linux has read is not"),
}
"""Each must fail, for this reason."""


@needs_tools
def test_the_rtl_talks_to_linux_and_faults_are_caught(capsys, tmp_path, monkeypatch):
    """One boot serves for both. The faults come first, to show that a failure harms no later case."""
    faulty = {name: rxe.Case(play, leads, "ipv4") for name, (play, leads, _) in SABOTAGE.items()}
    monkeypatch.setattr(rxe, "CASES", faulty | rxe.CASES)
    out = tmp_path / AWKWARD_FOLDER
    choice = [word for name in (*SABOTAGE, *SHORT_SET) for word in ("--case", name)]
    result = only_the_faults_fail(capsys, ["rxe", "--out", str(out), *choice], SABOTAGE, SHORT_SET)
    assert result["engine"] == "rtl"
    for name in SHORT_SET:
        assert main(["pcap", "check", str(out / f"{name}.pcap"), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["icrc_ok"] >= 2


@needs_tools
def test_an_emulator_that_fails_is_quoted(capsys, tmp_path, monkeypatch):
    replace_tool(monkeypatch, tmp_path, host.QEMU, "echo no such machine; exit 1")
    image = rxe.image.Image(Path("kernel"), Path("initramfs"), Path("busybox"))
    monkeypatch.setattr(rxe.image, "build", lambda recipe: image)
    assert "closes with: no such machine" in refusal(capsys, "--out", tmp_path, "--engine", "model")


@needs_tools
@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ("", "apt has no source for Debian"),
        ("deb file:{folder} {release} main", "could not fetch the guest's"),
    ],
)
def test_a_mirror_that_is_lacking_is_named(sources, cause, capsys, tmp_path, monkeypatch):
    (tmp_path / "sources.list").write_text(sources.format(folder=tmp_path, release=host.release()))
    (settings := tmp_path / "apt.conf").write_text(f'Dir::Etc "{tmp_path}";')
    monkeypatch.setenv("APT_CONFIG", str(settings))
    monkeypatch.setenv("VERBENA_CACHE", str(tmp_path / "cache"))
    assert cause in refusal(capsys, "--out", tmp_path / "out", "--engine", "model")


@needs_tools
def test_a_users_capture_is_not_overwritten(capsys, tmp_path):
    (mine := tmp_path / "uc-requester-ipv4.pcap").write_text("mine")
    assert "no run wrote it" in refusal(capsys, "--out", tmp_path)
    assert mine.read_text() == "mine"


def test_missing_tools_are_named_with_their_packages(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "release", lambda: "stable")
    monkeypatch.setattr(host, "find", lambda name: None if name == host.QEMU else name)
    remedy = "run `sudo apt install qemu-system-x86`"
    assert refusal(capsys, "--out", tmp_path / "out").endswith(f"qemu-system-x86_64 not found; {remedy}")
    assert main(["doctor", "--json"]) == 0
    remedies = {tool["name"]: tool["remedy"] for tool in json.loads(capsys.readouterr().out)["tools"]}
    assert (remedies[host.QEMU], remedies["readelf"]) == (remedy, None)
    monkeypatch.setattr(host, "release", lambda: None)
    assert "needs a Debian host on x86-64" in refusal(capsys, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_cases_are_listed_and_chosen(capsys):
    assert main(["interop", "rxe", "--list", "--case", "rping-server", "--case", "u?-req*6"]) == 0
    assert capsys.readouterr().out.split() == [
        *("uc-requester-ipv6", "ud-requester-ipv6", "rping-server-ipv4", "rping-server-ipv6")
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--case", "rpin"], "--case rpin: there is no such case"),
        (["--case", "streamer", "--engine", "model"], "no such case on the engine model"),
        (["--preset", "ib10"], "needs an Ethernet preset"),
        (["--engine", "model", "--waves", "run.fst"], "--waves needs --engine rtl"),
        (["--waves", "notes.txt"], "must end in .fst"),
    ],
)
def test_unusable_options_are_refused(options, cause, capsys, tmp_path):
    assert cause in refusal(capsys, "--out", tmp_path, *options)
    assert not any(tmp_path.iterdir())
