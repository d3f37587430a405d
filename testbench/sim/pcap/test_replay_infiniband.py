"""Replay on InfiniBand: of scripted captures, of the public one, and of the HCA's own traffic."""

import pytest

from verbena.models.spec.headers import LRH, RWH
from verbena.models.spec.opcodes import MULTICAST_QPN
from verbena.models.spec.presets import preset
from verbena.models.wire import Framing, Header, Link, Packet, inspect
from verbena.sim import Testbed
from verbena.sim.bench.plan import Operation, Plan
from verbena.sim.bench.run import run as run_bench
from verbena.sim.host.memory import HostMemory
from verbena.sim.subnet.manager import SubnetManager, query_path
from verbena.testbench.models.wire.outside import read, sample
from verbena.testbench.sim.pair import Pair
from verbena.testbench.sim.pcap.command import ack, engines, expect, report, write
from verbena.testbench.sim.pcap.stories import FAULTY, SOUND, C, datagram, put, send

_PREFIX, _GROUP = 0xFE80 << 112, 0xFF12 << 112


def native(packet, framing=Framing.IB_LOCAL, /, **fields):
    """A scripted RoCE packet, with the last byte of each IP address as a LID."""
    slid, dlid = packet.ipv4.src & 0xFF, packet.ipv4.dst & 0xFF
    gids = {"sgid": _PREFIX | slid, "dgid": _PREFIX | dlid} if framing is Framing.IB_GLOBAL else {}
    if packet.bth.dest_qp == MULTICAST_QPN:
        framing, dlid, gids = Framing.IB_GLOBAL, 0xC000, {"sgid": _PREFIX | slid, "dgid": _GROUP | dlid}
    route = Packet.build(framing, packet.bth.opcode, slid=slid, dlid=dlid, **gids)
    inner = list(packet.headers)[list(packet.headers).index("bth") :]
    headers = dict(route.headers) | {name: packet.headers[name] for name in inner}
    return Packet(headers, packet.payload).replace(**fields)


def replayed(folder, packets, engine="model"):
    return report("replay", write(folder / "a.pcap", packets, Link.INFINIBAND), engine, "--preset", "ib10")


@pytest.mark.parametrize(("engine", "framing"), [("model", Framing.IB_GLOBAL), ("rtl", Framing.IB_LOCAL)])
@pytest.mark.parametrize("story", SOUND)
def test_sound_conversations_have_no_mismatch(tmp_path, engine, framing, story):
    packets, counts = SOUND[story]
    result = replayed(tmp_path, [native(packet, framing, sl=6, vl=7) for packet in packets], engine)
    expect(result, mismatches=0, warnings=[], **counts)


@pytest.mark.parametrize("story", FAULTY)
def test_a_wrong_answer_is_a_mismatch(tmp_path, story):
    packets, frame, words = FAULTY[story]
    result = replayed(tmp_path, map(native, packets))
    expect(result, status=1, mismatches=1)
    assert (result["differences"][0]["frame"], words in result["differences"][0]["what"]) == (frame, True)


@engines
def test_a_host_has_room_for_any_partitions_groups_and_qp_numbers(tmp_path, engine):
    def turn(psn):
        for n in range(10):  # The first two would take the table entries of QP0 and QP1.
            yield native(put(psn, dest_qp=0x40 + n), pkey=0x8001 + n)
            yield native(ack(psn, dest_qp=0x80 + n), pkey=0x8001 + n)

    management = [
        native(datagram(dest_qp=qp), framing, vl=vl)
        for qp, vl in ((0, 15), (1, 0))
        for framing in (Framing.IB_LOCAL, Framing.IB_GLOBAL)
    ]
    groups = [native(datagram(dest_qp=MULTICAST_QPN), dgid=_GROUP | n) for n in (1, 2, 1)]
    result = replayed(tmp_path, [*turn(0), *management, *groups, *turn(1)], engine)
    expect(result, mismatches=0, warnings=[], messages=23, management=4, compared=20)


def test_filler_after_the_vcrc_is_not_played(tmp_path):
    expect(replayed(tmp_path, [native(send(0)).encode() + bytes(6)]), mismatches=0, messages=1)


@pytest.mark.parametrize(
    "spoil", [lambda data: b"" if data == C else data, lambda data: data.replace(b"\x4d\x4c", b"\x4c\x4d")]
)
def test_a_datagram_with_wrong_bytes_or_a_wrong_sender_is_a_mismatch(tmp_path, monkeypatch, spoil):
    honest = HostMemory.write
    monkeypatch.setattr(HostMemory, "write", lambda memory, at, data: honest(memory, at, spoil(data)))
    expect(replayed(tmp_path, [native(datagram(), slid=0x4C4D)]), status=1, mismatches=1)


@pytest.mark.parametrize(
    ("packet", "why"),
    [
        (Packet.of(Header.of(LRH, dlid=2), Header.of(RWH), payload=b"data"), "raw datagrams"),
        (native(send(0), vl=15), "no QP can have"),
        (native(send(0), slid=2), "no QP can have"),
        (native(send(0), slid=0), "no QP can have"),
        (native(send(0), dest_qp=1), "no QP can have"),
        (native(datagram(), dlid=0), "no QP can have"),
        (native(datagram(), dlid=0xFFFF), "no QP can have"),
        (native(datagram(), dest_qp=0), "no QP can have"),
        (native(datagram(), dlid=0xC000, dest_qp=MULTICAST_QPN), "no QP can have"),
        (native(datagram(), Framing.IB_GLOBAL, dgid=_GROUP), "no QP can have"),
        (native(send(0), lver=1), "LVer"),
        (native(send(0), pkey=0x8000), "P_Key"),
        (native(send(0), vcrc=0), "bad VCRC"),
    ],
)
def test_what_cannot_be_replayed_is_reported(tmp_path, packet, why):
    result = replayed(tmp_path, [packet])
    expect(result, status=0, skipped=1, messages=0)
    assert why in result["warnings"][0]


@pytest.mark.parametrize(
    ("packet", "link", "name", "advice"),
    [
        (
            send(0),
            Link.ETHERNET,
            "ib100",
            "they are RoCE, and this HCA is for InfiniBand; use --preset roce100",
        ),
        (
            native(send(0)),
            Link.INFINIBAND,
            "roce100",
            "they are InfiniBand, and this HCA is for Ethernet; use",
        ),
    ],
)
def test_a_capture_of_the_other_link_layer_is_told_which_preset_it_needs(
    tmp_path, packet, link, name, advice
):
    result = report("replay", write(tmp_path / "a.pcap", [packet], link), "model", "--preset", name)
    skipped, nothing = result["warnings"]
    assert (advice in skipped, "nothing to replay" in nothing) == (True, True)


@engines
@pytest.mark.parametrize("name", ["ib100", "ib10"])
def test_the_public_capture_gives_the_known_values(engine, name):
    result = report("replay", sample("ib_wireshark_sample"), engine, "--preset", name)
    counts = {"messages": 17, "bytes": 1556, "management": 17, "compared": 9, "unpaired": 1}
    expect(result, status=0, mismatches=0, skipped=0, warnings=[], **counts)


def test_an_altered_answer_in_the_public_capture_is_found(tmp_path):
    frames = [frame.data for frame in read(sample("ib_wireshark_sample"))]
    frames[14] = inspect(frames[14], Link.INFINIBAND).packet.replace(syndrome=0x62).encode()
    result = replayed(tmp_path, frames)
    assert [difference["frame"] for difference in result["differences"]] == [15]


@engines
@pytest.mark.parametrize("operation", Operation)
def test_a_lossy_benchmarks_capture_is_checked_and_replayed(tmp_path, engine, operation):
    size, path = 8 if operation == Operation.ATOMIC else 700, tmp_path / "a.pcap"
    options = {"size": size, "iters": 12, "qps": 2, "mtu": 256, "loss": 0.1, "pcap": path}
    assert run_bench(Plan(operation=operation, engine=engine, params=preset("ib10"), **options)).retransmits

    checked = report("check", path, engine)
    expect(checked, status=0, warnings=[], frames=checked["icrc_ok"] + checked["lpcrc_ok"])
    assert checked["lpcrc_ok"] > 0

    done = {Operation.READ: "reads", Operation.ATOMIC: "atomics"}.get(operation, "messages")
    result = report("replay", path, engine, "--preset", "ib10")
    expect(result, mismatches=0, skipped=0, warnings=[], **{done: 12})
    assert result["compared"] > 0


@engines
def test_a_link_of_a_managed_fabric_is_replayed(tmp_path, engine):
    with Testbed("model", "ib10") as testbed:
        a, b, switch = testbed.add_node(), testbed.add_node(), testbed.add_switch()
        testbed.connect(a, switch.port(1)).tap(path := tmp_path / "a.pcap")
        testbed.connect(b, switch.port(2))
        SubnetManager(a, lmc=1).wait_until_up()
        Pair(testbed, sl=query_path(b, dlid=a.lid).sl + 1, is_global=True, path_mtu=256).transfer(1000)
    packets = [inspect(frame.data, frame.link).packet for frame in read(path)]
    mads = sum("deth" in packet for packet in packets)
    result = report("replay", path, engine, "--preset", "ib10")
    expect(result, mismatches=0, skipped=0, warnings=[], messages=1, bytes=1000, compared=1, management=mads)
    assert mads > 20
