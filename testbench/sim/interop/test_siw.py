"""`verbena interop siw`."""

import io
import json
import socket
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from verbena.models.spec.codes import Access
from verbena.models.wire.iwarp import Cause, Framer, Opcode, Start, Untagged
from verbena.sim.cli import main
from verbena.sim.errors import ToolError
from verbena.sim.interop.linux import drivers, host, messages, packages, relay, rping, rxe, siw, terminates
from verbena.sim.interop.linux.session import Terms
from verbena.sim.iwarp import protection, receiver
from verbena.testbench.sim.interop.sabotage import AWKWARD_FOLDER, only_the_faults_fail

lack = host.lack(drivers=True)


def refusal(capsys, *arguments):
    assert main(["interop", "siw", *map(str, arguments)]) == 2
    return capsys.readouterr().err.splitlines()[-1]


def flipped(direction, number, play):
    """A bit changes in that FPDU, which with no CRC only a check of the data can tell."""

    def harmed(session):
        stream = getattr(session, direction)

        class Counting(list):
            def append(self, fpdu):
                stream.fault = relay.Fault.FLIP if len(self) == number else None
                super().append(fpdu)

        stream.fpdus = Counting()
        return play(session)

    return harmed


def without_the_crc(session):
    session.node._wishes = replace(session.node._wishes, crc=False)
    return rping.run(session)


def with_a_wrong_cause(session):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(protection._CAUSES, Access.REMOTE_WRITE, [Cause.TAGGED_WRAP] * 4)
        return terminates.CASES["stag-write-from-linux"](session)


def placing_before_checking(session):
    def check(qp, buffer, right):
        session.ours.region.array[-1] ^= 1
        protection.check_remote(qp, buffer, right)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(receiver, "check_remote", check)
        return terminates.CASES["bounds-write-from-linux"](session)


def confined(session):
    """With no restriction, QEMU's own address would lead to the host's loopback."""
    with socket.create_server((relay.LOOPBACK, 0)) as other:
        other.setblocking(False)
        for address in ("192.0.2.1", relay.HOST):
            session.machine.terminals[1].run(f"! timeout 2 nc {address} {other.getsockname()[1]} </dev/null")
        with pytest.raises(BlockingIOError):
            other.accept()
    return messages.greet(session)


SABOTAGE = {
    "data-at-linux": (flipped("sent", 3, messages.greet), Terms(True, False), "at Linux is"),
    "data-at-node": (flipped("received", 3, messages.greet), Terms(False, False), "at the provider is"),
    "rping-verifies": (flipped("sent", 2, rping.run), Terms(False, False), "had the completion"),
    "crc-is-off": (without_the_crc, Terms(True, True), "the reply has the CRC off"),
    "wrong-cause": (with_a_wrong_cause, Terms(True, True), "sent the Terminates ['0x1103']"),
    "touched": (placing_before_checking, Terms(True, True), "byte 131071 at the provider"),
}
"""Each must fail, for this reason."""


@pytest.mark.thorough
@pytest.mark.skipif(bool(lack), reason=lack or "")
def test_the_provider_talks_to_linux_and_faults_are_caught(capsys, tmp_path, monkeypatch):
    """One boot serves for both. The faults come first, to show that a failure harms no later case."""
    faulty = {name: siw.Case(play, terms) for name, (play, terms, _) in SABOTAGE.items()}
    sound = {"confined": siw.Case(confined, Terms(True, True)), **siw.CASES}
    monkeypatch.setattr(siw, "CASES", faulty | sound)
    out = tmp_path / AWKWARD_FOLDER
    only_the_faults_fail(capsys, ["siw", "--out", str(out)], SABOTAGE, sound)
    assert (out / "terminals.txt").read_text().count("data mismatch") == 1
    assert {path.stem for path in out.glob("*.pcap")} == set(siw.CASES)


@pytest.mark.parametrize("fault", [None, *relay.Fault])
def test_the_relay_harms_one_fpdu_and_records_what_was_sent(fault):
    start, fpdu = Start(private_data=b"odd"), Framer().frame(Untagged(Opcode.SEND, 1, 0, b"hello").encode())
    forward, backward = relay.Direction(fault=fault), relay.Direction()
    with (
        socket.create_server((relay.LOOPBACK, 0)) as door,
        socket.create_server((relay.LOOPBACK, 0)) as server,
        relay.relayed(door, server.getsockname()[1], forward, backward),
        socket.create_connection(door.getsockname()) as client,
        server.accept()[0] as peer,
        peer.makefile("rb") as stream,
    ):
        client.sendall(start.encode() + 2 * fpdu)
        client.shutdown(socket.SHUT_WR)
        arrived = stream.read()
    due = {None: 2 * fpdu, relay.Fault.FLIP: fpdu[:16] + b"\1" + fpdu[17:] + fpdu, relay.Fault.CUT: fpdu[:16]}
    assert arrived == start.encode() + due[fault]
    assert (forward.start, set(forward.fpdus), backward.start) == (start, {fpdu}, None)


def test_a_variant_changes_one_definition_or_is_refused():
    texts = {Path("a.c"): "const bool ask;\nu_char version = TWO;\n", Path("b.c"): "\tversion = ask;\n"}
    changed = drivers._with_values(texts, {"ask": "true", "version": "ONE"})
    assert changed == texts | {Path("a.c"): "const bool ask = true;\nu_char version = ONE;\n"}
    with pytest.raises(ToolError, match="not one definition of gone, but 0"):
        drivers._with_values(texts, {"gone": "1"})


def test_only_the_drivers_folder_is_taken_from_the_source(tmp_path):
    with tarfile.open(archive := tmp_path / "source.tar.xz", "w:xz") as file:
        for name in ("linux/a/x.c", "linux/sw/siw/one.c", "linux/sw/siw/two.h", "linux/sw/siw2/y.c"):
            file.addfile(tarfile.TarInfo(name), io.BytesIO())
    drivers._extract(archive, "sw/siw", tmp_path / "siw")
    assert sorted(path.name for path in (tmp_path / "siw").iterdir()) == ["one.c", "two.h"]
    with pytest.raises(ToolError, match="has no sw/rxe"):
        drivers._extract(archive, "sw/rxe", tmp_path / "rxe")


def test_headers_that_the_mirror_has_dropped_are_explained(tmp_path, monkeypatch):
    def fetch(choose, tree):
        raise ToolError("no such package")

    (tree := tmp_path / "entry/tree").joinpath("boot").mkdir(parents=True)
    (tree / "boot/vmlinuz-6.1.0-1-amd64").touch()
    monkeypatch.setenv("VERBENA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(packages, "fetch", fetch)
    with pytest.raises(ToolError, match=f"no such package. .* delete {tree.parent}$"):
        drivers.built(siw.RECIPE.compiled, tree)


def test_only_siw_needs_make(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "release", lambda: "stable")
    monkeypatch.setattr(host, "find", lambda name: None if name == "make" else name)
    remedy = "run `sudo apt install make`"
    assert refusal(capsys, "--out", tmp_path / "out").endswith(f"make not found; {remedy}")
    assert not (tmp_path / "out").exists()
    assert (host.lack(), rxe.RECIPE.compiled) == (None, None)
    assert main(["doctor", "--json"]) == 0
    tools = {tool["name"]: tool for tool in json.loads(capsys.readouterr().out)["tools"]}
    assert (tools["make"]["purpose"], tools["make"]["remedy"]) == ("interop siw", remedy)


def test_a_users_capture_is_not_overwritten(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "lack", lambda drivers: None)
    (mine := tmp_path / "rping-initiator-crc.pcap").write_text("mine")
    assert "no run wrote it" in refusal(capsys, "--out", tmp_path)
    assert mine.read_text() == "mine"


def test_cases_are_listed_and_chosen(capsys):
    assert main(["interop", "siw", "--list", "--case", "rping"]) == 0
    assert capsys.readouterr().out.split() == [
        f"rping-{role}-{crc}" for role in ("initiator", "responder") for crc in ("crc", "nocrc")
    ]
    assert "--case rpin: there is no such case;" in refusal(capsys, "--case", "rpin")
    assert "give --out DIR" in refusal(capsys)
