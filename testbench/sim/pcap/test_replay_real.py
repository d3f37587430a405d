"""Replay of other people's captures."""

import pytest

from verbena.models.wire import Verdict, inspect
from verbena.testbench.models.wire.outside import read, sample, samples
from verbena.testbench.sim.pcap.command import RNR, SEQUENCE, engines, expect, report, write
from verbena.testbench.sim.pcap.stories import DATA

KNOWN = {
    "drop_send_middle": {"messages": 4, "bytes": 20_000},
    "drop_read_response": {"reads": 5},
    "drop_atomic_ack": {"atomics": 5, "compared": 6},
    "atomic_fetch_and_add_v4": {"atomics": 5, "compared": 5},
    "atomic_cmp_and_swap_v6": {"atomics": 5, "compared": 5},
    "rnr_nak": {"messages": 12, "bytes": 36},
    "rping_v4": {"messages": 10, "bytes": 2178, "reads": 2, "management": 5},
    "roce1_mellanox": {"messages": 1, "bytes": 5, "unpaired": 2},
    "roce2_v4_connectx_vs_rxe": {"messages": 2, "bytes": 128, "compared": 1, "unpaired": 2},
    "roce2_v4_vlan_mellanox": {"messages": 1, "bytes": 192, "management": 2, "unpaired": 3},
    "roce2_v4_rxe_cm_send": {"messages": 1, "bytes": 192, "management": 3, "unpaired": 1},
    "roce2_v4_rxe_read_request": {"reads": 1, "unpaired": 1},
    "roce2_v4_cx4_cnp": {"skipped": 1, "skipped_for": {"the HCA does not support CNP": 1}},
}
SERIES = ["rc_pingpong", "uc_pingpong", "ud_pingpong", "send_bw", "write_bw", "read_bw"]
"""Captures of messages of one size, which ends their names."""


def packets_of(path):
    return [packet for frame in read(path) if (packet := inspect(frame.data, frame.link).packet)]


def test_no_roce_capture_is_left_out():
    roce = {path.stem for path in samples().glob("*/*.pcap") if any("eth" in p for p in packets_of(path))}
    assert {name for name in roce if not name.startswith(tuple(SERIES))} == set(KNOWN)


@engines
@pytest.mark.parametrize("name", KNOWN)
def test_real_captures_give_the_known_values(engine, name):
    expect(
        report("replay", sample(name), engine), mismatches=0, **{"unpaired": 0, "skipped": 0} | KNOWN[name]
    )


@engines
@pytest.mark.parametrize("series", SERIES)
def test_every_message_of_linux_completes_and_every_answer_is_matched(engine, series):
    paths = list(samples().glob(f"linux/{series}_*.pcap"))
    assert paths
    for path in paths:
        opcodes = [packet.opcode for packet in packets_of(path)]
        answers = sum(opcode.response for opcode in opcodes)
        result = report("replay", path, engine)
        expect(result, status=0, mismatches=0, unpaired=0, skipped=0, compared=answers, warnings=[])
        assert result["bytes"] == result["messages"] * int(path.stem.rpartition("_")[2])
        assert result["messages"] + result["reads"] == sum(o.last and not o.response for o in opcodes)


@engines
@pytest.mark.parametrize(
    ("name", "number", "change"),
    [
        ("roce2_v4_connectx_vs_rxe", 2, {"syndrome": 0x62}),
        ("write_bw_v4_3", 23, {"syndrome": SEQUENCE}),
        ("rping_v4", 12, {"syndrome": RNR}),
        ("drop_send_middle", 17, {"syndrome": 0x61}),
        ("drop_read_response", 42, {"payload": DATA}),
        ("drop_atomic_ack", 26, {"original": 0}),
        ("drop_atomic_ack", 30, {"original": 0x7B3B66AF3C5BB2DC}),
        ("drop_atomic_ack", 36, {"original": 0}),
        ("atomic_cmp_and_swap_v6", 30, {"original": 0}),
    ],
)
def test_an_altered_real_answer_is_found(tmp_path, engine, name, number, change):
    frames = [frame.data for frame in read(sample(name))]
    frames[number - 1] = inspect(frames[number - 1]).packet.replace(**change).encode()
    assert inspect(frames[number - 1]).verdict is Verdict.GOOD
    result = report("replay", write(tmp_path / "a.pcap", frames), engine)
    assert (result["status"], result["mismatches"] > 0) == (1, True)
