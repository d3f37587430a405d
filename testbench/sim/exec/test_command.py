"""The command and the simulator as processes: statuses, signals, joining, privacy and endings."""

import os
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from subprocess import PIPE

import pytest

from verbena.sim.cli import main
from verbena.sim.errors import InputError
from verbena.sim.exec import abi, launcher, rendezvous
from verbena.testbench.sim.exec import terminals as t
from verbena.testbench.sim.exec.terminals import built, finish, needs_library, succeed, until
from verbena.testbench.sim.processes import children, state

pytestmark = needs_library

MODEL = {"engine": "model", "preset": "roce10"}
SHARED = "model-roce10"
_LOAD_A_PROVIDER = "import ctypes; ctypes.CDLL('libmlx5.so.1')"


@pytest.fixture
def shared(first_host):
    """Host 1 of the fabric `SHARED`."""
    return first_host(*MODEL.values())


def refusal(capsys, *arguments):
    assert main(["exec", *map(str, arguments)]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    return err


def test_streams_status_and_signals_are_the_programs(terminals, shared):
    command = partial(terminals.command, "--fabric", SHARED)
    script = 'cat; echo "$0 $LD_PRELOAD" >&2; exit 7'
    env = os.environ | {"LD_PRELOAD": "libm.so.6"}
    status, out, err = finish(command("sh", "-c", script, "--pcap", stdin=PIPE, env=env), "a $b")
    assert (status, out, err.splitlines()[0]) == (7, "a $b", f"--pcap libm.so.6 {built()}")
    assert "simulated time (model, roce10, host 2 of 2)" in err

    process = command("--", "sh", "-c", "trap 'kill -SEGV $$' USR1; echo; while :; do sleep 0.05; done")
    process.stdout.readline()
    process.send_signal(signal.SIGUSR1)
    assert finish(process)[0] == -signal.SIGSEGV


def test_a_killed_command_leaves_no_process(terminals):
    process = terminals.command("--engine", "model", "--", "sh", "-c", "echo; exec sleep 600")
    process.stdout.readline()
    left = children(process.pid)
    assert len(left) == 2
    process.kill()
    until(lambda: not any(map(state, left)))


@pytest.mark.parametrize("preset", ["roce10", "ib10"])
def test_four_that_start_at_once_share_a_switch_despite_a_stale_socket(terminals, pair, preset, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stale:
        stale.bind(str(rendezvous.socket_path("default")))
    start = rendezvous._start

    def start_late(*arguments):
        time.sleep(0.2)  # The others have time to find that nobody is listening.
        return start(*arguments)

    monkeypatch.setattr(rendezvous, "_start", start_late)

    def join(_):
        return terminals.host(engine="model", preset=preset, hosts=4)

    with ThreadPoolExecutor(4) as pool:
        hosts = list(pool.map(join, range(4)))
    assert t.simulator_pid("default")
    succeed(*terminals.pair(hosts[::2], pair, "connected"), *terminals.pair(hosts[1::2], pair, "datagrams"))
    assert sorted(terminals.give_back(host)["host"] for host in hosts) == [1, 2, 3, 4]
    assert not rendezvous.socket_path("default").exists()


def test_a_joiner_is_told_why_it_cannot_have_a_host(terminals, shared, capsys, tmp_path):
    refused = partial(refusal, capsys, "--fabric", SHARED)
    assert "has --preset roce10, not ib10" in refused("--preset", "ib10", "true")
    assert "has --engine model, not rtl" in refused("--engine", "rtl", "true")
    assert "has no --set, not qps=128" in refused("--set", "qps=128", "true")
    (junk := tmp_path / "junk").write_text("no program")
    junk.chmod(0o755)
    assert "Exec format error" in refused(junk)
    second = terminals.host(SHARED)
    assert "all 2 hosts of the fabric model-roce10 are in use" in refused("true")
    terminals.give_back(second)
    assert terminals.give_back(terminals.host(SHARED))["host"] == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "Missing argument"),
        ("-- no-such-program", "no-such-program: there is no such program"),
        ("./notes", "./notes is not executable"),
        ("notes", "for the file here, give ./notes"),
        ("--fabric ../x true", "a name has only"),
        (f"--fabric {'x' * 108} true", "too long for a socket"),
        ("--preset ib1 true", "no preset 'ib1'"),
        ("--hosts 1 true", "--hosts"),
        ("--pcap . true", "not a regular file"),
        ("--pcap notes true", "notes exists, and only a .pcap or .pcapng file is replaced"),
        ("--engine model --waves notes true", "only a .fst file"),
        ("--pcap -- true", "lacks its FILE"),
        ("--pcap nowhere/x.pcap true", "no such folder"),
        ("--engine model --waves x.fst true", "only the engine rtl"),
    ],
)
def test_unusable_input_gets_one_line(line, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (notes := tmp_path / "notes").write_text("mine")
    assert cause in refusal(capsys, *line.split())
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], "mine")


def test_a_missing_compiler_or_header_is_named(capsys, tmp_path, monkeypatch):
    true, compiler = shutil.which("true"), shutil.which("cc")
    monkeypatch.setenv("PATH", f"{tmp_path}")
    assert "sudo apt install gcc libc6-dev libibverbs-dev" in refusal(capsys, true)
    (bare := tmp_path / "cc").write_text(f'#!/bin/sh\nexec {compiler} -nostdinc "$@"\n')
    bare.chmod(0o755)
    assert "infiniband/verbs.h was not found; run `sudo apt install libibverbs-dev`" in refusal(capsys, true)


def test_the_library_compiles_without_a_warning():
    assert built().with_name("build.log").read_text() == ""


def test_no_provider_can_register_with_the_real_library(terminals, shared):
    process = terminals.program(shared, "env", "LD_DEBUG=bindings", sys.executable, "-Sc", _LOAD_A_PROVIDER)
    (binding,) = (line for line in finish(process)[2].splitlines() if "verbs_register_driver" in line)
    assert f" to {built()} " in binding


@pytest.mark.parametrize("flaw", ["mode", "link", "owner"])
def test_a_folder_that_is_not_private_is_refused(flaw, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    if flaw == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    folder = tmp_path / f"verbena-{os.geteuid()}"
    (made := tmp_path / "elsewhere" if flaw == "link" else folder).mkdir(0o700)
    if flaw == "link":
        folder.symlink_to(made)
    elif flaw == "mode":
        folder.chmod(0o750)
    with pytest.raises(InputError, match="must be a folder of your own with mode 700"):
        rendezvous.socket_path("default")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
def test_neither_end_speaks_to_another_user(terminals, shared, alone):
    def as_nobody(action):
        os.seteuid(65534)
        try:
            action()
        finally:
            os.seteuid(0)

    host, path = shared, rendezvous.socket_path(SHARED)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as impostor:
        impostor.bind(str(fake := rendezvous.socket_path("fake")))
        as_nobody(impostor.listen)
        with pytest.raises(InputError, match="another user is listening"):
            terminals.host("fake")
        env = host.environment(built()) | {abi.SOCKET_VARIABLE: str(fake)}
        assert "Permission denied" in finish(terminals.program(host, alone, "queries", env=env))[2]
        fake.unlink()

    # The test's own folders are opened for a moment, so that the simulator's check is all that is left.
    opened = {each: each.stat().st_mode for each in (path, *path.parents[:2])}
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
        for each in opened:
            each.chmod(0o777)
        as_nobody(lambda: stranger.connect(str(path)))
        for each, mode in opened.items():
            each.chmod(mode)
        rendezvous.send(stranger, {})
        assert rendezvous.receive(stranger) is None


def test_a_process_that_outlives_its_command_loses_the_host(terminals, shared, alone):
    orphan = terminals.program(host := terminals.host(SHARED), alone, "orphan")
    assert orphan.stdout.readline() == "ready\n"
    terminals.give_back(host)
    succeed(orphan)
    terminals.host(SHARED)
    assert finish(terminals.program(host, alone, "queries"))[0] == 1


def test_the_simulators_death_gives_errors_and_ends_those_who_cannot_notice(
    terminals, alone, capsys, monkeypatch
):
    host, second = terminals.host(**MODEL), terminals.host()
    orphan = terminals.program(host, alone, "orphan")
    assert orphan.stdout.readline() == "ready\n"
    os.kill(t.simulator_pid("default"), signal.SIGKILL)
    succeed(orphan)
    monkeypatch.setattr(launcher, "GRACE_S", 0)
    assert second.run(["sleep", "600"], built()) == -signal.SIGTERM
    assert terminals.give_back(host) is None
    assert capsys.readouterr().err.count("the simulator has died") == 2
    rendezvous.socket_path("default").unlink()
