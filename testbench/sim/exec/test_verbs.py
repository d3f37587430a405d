"""The verbs, as Debian's programs and the C programs beside this file see them."""

import json
import random
import shutil
import socket
import time
from collections import Counter
from functools import partial
from pathlib import Path
from subprocess import PIPE

import pytest

from verbena.models.spec.port import LINK_PACKET_BYTES
from verbena.models.wire import CaptureReader, decode
from verbena.sim.exec import abi, rendezvous
from verbena.sim.verbs import WcStatus
from verbena.testbench.sim.exec.terminals import (
    built,
    connect,
    needs_library,
    simulator_pid,
    succeed,
    until,
)
from verbena.testbench.sim.processes import state

pytestmark = needs_library
needs_stock = pytest.mark.skipif(
    not (shutil.which("ibv_devinfo") and shutil.which("ib_write_bw")),
    reason="run `sudo apt install ibverbs-utils perftest`",
)

PAIR_BYTES = 3 * (1 + 3 + 1023 + 1025 + 20000) + 3000 + 64 + 4 * 8
"""What the scene `connected` puts in the two programs' memory."""
_LISTEN = "0A"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    tables = (table.read_text() for table in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table.splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == _LISTEN for row in rows)


def serve_and_call(start_server, start_client, line):
    """Runs both ends of a stock program, and gives what each wrote to standard error."""
    port = free_port()
    server = start_server(*line.split(), "-p", port)
    until(lambda: is_listening(port) or server.poll() is not None)
    return succeed(server, start_client(*line.split(), "-p", port, "127.0.0.1"))[1]


def opcodes(capture):
    packets = (frame for frame in CaptureReader(capture) if len(frame.data) > LINK_PACKET_BYTES)
    return Counter(decode(frame.data, frame.link).opcode.name for frame in packets)


@needs_stock
def test_pingpong_between_two_commands_on_the_rtl(terminals, tmp_path):
    (capture := tmp_path / "wire.pcap").write_text("an earlier run's")
    command = partial(terminals.command, "--pcap", capture)
    told, err = serve_and_call(
        partial(command, "--"), partial(command, "--json", "--"), "ibv_rc_pingpong -g 0 -n 2 -c -e"
    )
    report = json.loads(err)
    assert (report["engine"], report["preset"], report["bytes"]) == ("rtl", "roce100", 4 * 4096)
    assert f"16,384 bytes moved in {report['traffic_ns'] / 1000:,.1f} us of simulated time" in told
    seen = opcodes(capture)
    assert (seen["RC_SEND_FIRST"], seen["RC_SEND_MIDDLE"], seen["RC_SEND_LAST"]) == (4, 8, 4)


@needs_stock
@pytest.mark.parametrize(
    ("preset", "line", "packets", "moved"),
    [
        ("ib10", "ibv_ud_pingpong -n 3 -s 100", {"UD_SEND_ONLY": 6}, 6 * 100),
        ("roce10", "ib_write_bw -n 5 -s 5000", {"RC_WRITE_FIRST": 5, "RC_WRITE_LAST": 5}, 5 * 5000),
        ("ib10", "ib_read_bw -n 5 -s 5000", {"RC_READ_REQUEST": 5, "RC_READ_RESPONSE_LAST": 5}, 5 * 5000),
        ("roce10", "ib_send_bw -n 5 -s 1000", {"RC_SEND_ONLY": 5}, 5 * 1000),
        ("ib10", "ib_atomic_lat -n 5", {"RC_FETCH_ADD": 5, "RC_ATOMIC_ACKNOWLEDGE": 5}, 2 * 5 * 8),
    ],
)
def test_other_stock_programs_on_the_rtl(terminals, hosts, tmp_path, preset, line, packets, moved):
    both = hosts("rtl", preset, pcap=str(capture := tmp_path / "wire.pcap"))
    serve_and_call(*(partial(terminals.program, host) for host in both), line)
    assert terminals.give_back(both[1])["bytes"] == moved
    assert opcodes(capture) >= Counter(packets)


@needs_stock
def test_the_end_that_finishes_first_still_sends_its_last_acks(terminals, hosts):
    serve_and_call(
        *(partial(terminals.program, host) for host in hosts()), "ibv_srq_pingpong -g 0 -n 50 -r 64"
    )


@needs_stock
def test_the_device_is_described(terminals, hosts):
    (out,), _ = succeed(
        terminals.program(hosts("rtl", "ib10")[0], "sh", "-c", "ibv_devices && ibv_devinfo -v")
    )
    words = " ".join(out.split())
    for fact in (
        "verbena0 0200000000000001",
        "max_qp: 62",
        "state: PORT_ACTIVE",
        "port_lid: 1",
        "link_layer: InfiniBand",
        "active_width: 4X (2) active_speed: 2.5 Gbps",
        "GID[ 0]: fe80:0000:0000:0000:0200:0000:0000:0001",
    ):
        assert fact in words


@pytest.mark.parametrize(
    "scene", ["unsupported", "misuse", "queries", "multicast", "threads", "signals", "forks"]
)
def test_the_library(terminals, hosts, alone, scene):
    succeed(terminals.program(hosts()[0], alone, scene))


@pytest.mark.parametrize("engine", ["model", "rtl"])
@pytest.mark.parametrize("scene", ["memory", "notifications", "alarms", "unanswered"])
def test_what_depends_on_the_engine(terminals, hosts, alone, scene, engine):
    succeed(terminals.program(hosts(engine)[0], alone, scene))


@pytest.mark.parametrize(("engine", "preset"), [("model", "roce10"), ("rtl", "ib10")])
def test_patterned_data_arrives_and_is_counted(terminals, hosts, pair, engine, preset):
    succeed(*terminals.pair(both := hosts(engine, preset), pair, "connected"))
    assert terminals.give_back(both[1])["bytes"] == PAIR_BYTES


@pytest.mark.parametrize(
    ("preset", "gid_index"), [("roce10", 0), ("roce10", 1), ("roce10", 2), ("ib10", 0), ("ib10", -1)]
)
def test_a_datagram_is_answered_in_each_framing(terminals, hosts, pair, preset, gid_index):
    succeed(*terminals.pair(hosts("rtl", preset), pair, "datagrams", gid_index))


def test_a_dead_peer_is_found_soon_on_the_rtl(terminals, hosts, alone):
    succeed(terminals.program(hosts("rtl")[0], alone, "bereft"))


def test_a_simulator_with_nothing_to_do_sleeps(terminals, hosts, alone):
    succeed(terminals.program(host := hosts("rtl")[0], alone, "notifications"))
    assert terminals.program(host, alone, "orphan").stdout.readline() == "ready\n"
    pid = simulator_pid("rtl-roce10")

    def sleeps():
        ticks = state(pid)[11:13]
        time.sleep(0.3)
        return state(pid)[0] == "S" and state(pid)[11:13] == ticks

    until(sleeps)


@pytest.mark.parametrize("engine", ["model", "rtl"])
def test_death_in_mid_transfer_is_reported_and_harms_nobody(terminals, hosts, pair, engine):
    writer, target = terminals.pair(both := hosts(engine), pair, "stream")
    assert target.stdout.readline() == "flowing\n"
    target.kill()
    (out,), _ = succeed(writer)
    assert int(out) in (WcStatus.REM_OP_ERR, WcStatus.RETRY_EXC_ERR)

    writer, target = terminals.pair(both, pair, "stream")
    assert target.stdout.readline() == "flowing\n"
    writer.kill()
    succeed(*terminals.pair(both, pair, "datagrams"))


def test_what_a_program_leaves_is_freed_though_its_child_lives_on(terminals, hosts, alone):
    host, _ = hosts()
    for _ in range(2):
        greedy = terminals.program(host, alone, "greed", stdin=PIPE)
        assert (greedy.stdout.readline(), greedy.wait()) == ("64\n", 0)


@pytest.mark.parametrize(
    "garbage",
    [
        b"\xff",
        b"[]",
        b'{"hosts": "2"}',
        b'{"colour": 1}',
        b"[" * 9999,
        bytes(abi.REQUEST.size),
        bytes(99_999),
    ],
    ids=lambda garbage: f"{garbage[:8]!r}-{len(garbage)}",
)
def test_garbage_is_dropped(hosts, garbage):
    hosts()
    with connect("model-roce10") as silent, connect("model-roce10") as connection:
        connection.send(garbage)
        assert b"ticket" not in connection.recv(rendezvous.MESSAGE_BYTES)
        assert not connection.recv(1)
        silent.send(b"{}")
        assert "error" in rendezvous.receive(silent)


def test_calls_with_random_arguments_are_all_answered(terminals, hosts, pair, tmp_path):
    """A file stands in for the program's memory. With few values, objects do get made and named."""
    choose, place = random.Random(1), 64
    words = [0, 1, 1, 2, 4, *range(place, 8 * place, place), (1 << 64) - 1]
    memory, maps = tmp_path / "memory", tmp_path / "maps"
    memory.write_bytes(b"".join(choose.choice(words).to_bytes(8, "little") for _ in range(512)))
    maps.write_text("0-1000 rw-p 0\n")
    ticket = int((both := hosts())[0].environment(built())[abi.TICKET_VARIABLE])
    spare, other = socket.socketpair()
    with connect("model-roce10") as connection, memory.open("r+b") as one, maps.open() as two, spare, other:

        def call(*request, descriptors=(spare, other)):
            padded = abi.REQUEST.pack(*request, *[0] * (abi.REQUEST_WORDS - len(request)))
            socket.send_fds(connection, [padded], [each.fileno() for each in descriptors])
            return abi.REPLY.unpack(connection.recv(abi.REPLY.size))[0]

        assert call(abi.Verb.ATTACH, ticket, descriptors=(one, two)) == 0
        assert call(abi.Verb.OPEN_DEVICE, place, descriptors=(one, two)) < 0
        assert call(abi.Verb.OPEN_DEVICE, place, descriptors=(spare,)) < 0
        verbs = (choose.randrange(len(abi.Verb) + 2) for _ in range(4000))
        worked = {verb for verb in verbs if call(verb, *choose.choices(words, k=7)) >= 0}
        assert {abi.Verb.ALLOC_PD, abi.Verb.DESTROY, abi.Verb.CLOSE_DEVICE} <= worked
    succeed(*terminals.pair(both, pair, "datagrams"))
