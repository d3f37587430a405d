"""C programs drive a node through the C driver, under the sanitizers. Their peer has the Python driver."""

import re
from contextlib import ExitStack, closing
from functools import cache
from types import SimpleNamespace

import pytest

from verbena.models.spec import ethernet, registers
from verbena.models.spec.port import PortState
from verbena.models.spec.presets import preset
from verbena.sim import Testbed, verbs
from verbena.sim.dcb import Classes, set_classes
from verbena.sim.generate.hca import driver_files
from verbena.sim.verbs import QpState, QpType, RecvWR, SendWR, WcOpcode, WcStatus, WrOpcode
from verbena.testbench.sim.generate.driver.carrier import GUIDE, Program, add_bare_node, build, wire_to_peer

# As in rig.h and traffic.c.
OWN_QP, OWN_KEY, OWN_ADDRESS = 0xABCD11, 0x7EED0005, 0xFEDC_0000_1234_5000
PEER_QP, PEER_KEY, PEER_ADDRESS = 0x123422, 0x2222, 0x20000
START, PART, LENGTH, IMMEDIATE = 0x123, 3000, 2501, 0x01020304
SENT, WRITTEN, READ, OLD_VALUES, RECEIVED, PEER_WROTE, PEER_READS, PEER_ADDS = range(8)

IPV6_PREFIX = "fd01:203:405:607:809:a0b:c0d:e0"


def pattern(seed):
    return bytes((seed * 31 + at * 7 + at // 256) & 0xFF for at in range(LENGTH))


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return cache(lambda params: build(tmp_path_factory.mktemp("driver"), params))


@pytest.fixture
def stage(programs):
    """Gives a node fresh from reset, its peer, and a program that has yet to make its first access."""
    with ExitStack() as stack:

        def make(program, *arguments, engine="rtl", name="roce10", delay_ns=0, wired=True, **changes):
            params = preset(name, **changes)
            tb = stack.enter_context(Testbed(engine, params))
            node, peer = add_bare_node(tb), tb.add_node()
            if wired:
                wire_to_peer(tb, node, peer, delay_ns)
            started = stack.enter_context(closing(Program(tb, node, programs(params) / program, *arguments)))
            return SimpleNamespace(tb=tb, node=node, peer=peer, program=started)

        yield make


def peer_of(scene, *, size=8 * PART, qp_type=QpType.RC, qp_num=PEER_QP, path=None, **attrs):
    """The peer's region, and its QP in RTS."""
    pd = verbs.PD(scene.peer)
    mr = verbs.MR(pd, size, addr=PEER_ADDRESS, key=PEER_KEY)
    qp = verbs.QP(pd, verbs.CQ(scene.peer), qp_type=qp_type, qp_num=qp_num)
    where = {"dlid": 1} if scene.tb.params.infiniband else {"dgid": "10.0.0.1", "dmac": "02:00:00:00:00:01"}
    agreed = {"dest_qp_num": OWN_QP, "rq_psn": 0xFFFFFD, "sq_psn": 0x654321, "path_mtu": 1024} | attrs
    qp.modify(QpState.INIT, ah_attr=verbs.AHAttr(**where | (path or {})), **agreed)
    qp.modify(QpState.RTR)
    qp.modify(QpState.RTS)
    return mr, qp


def completions(qp, count):
    done = qp.send_cq.wait(count, timeout_ns=1e6)
    assert [wc.status for wc in done] == [WcStatus.SUCCESS] * count
    return done


@pytest.mark.parametrize("name", ["roce100", "roce10", "ib10", "ib100"])
def test_the_example_sends_writes_and_reads_on_the_rtl(stage, name):
    scene = stage("example", name=name)
    assert scene.node.engine == "rtl"
    address = scene.node.driver.read(registers.LID if scene.tb.params.infiniband else ethernet.MAC_LOW)
    assert not any(address.values())
    mr, qp = peer_of(scene, qp_num=0x22, dest_qp_num=0x11, rq_psn=0, sq_psn=0)
    qp.post_recv(RecvWR([mr.sge(100, 100)]))

    assert scene.program.line() == "hello from C"
    assert completions(qp, 1)[0].byte_len == 13
    assert bytes(mr.array) == (b"hello from C".ljust(100, b"\0") * 2).ljust(mr.length, b"\0")
    mr.array[:17] = list(b"hello from Python")
    qp.post_send(SendWR(WrOpcode.SEND, [mr.sge(0, 17)]))
    assert scene.program.finish() == ["hello from Python"]
    completions(qp, 1)
    assert set(scene.peer.counters("rx_send_requests", "rx_write_requests", "rx_read_requests").values()) == {
        1
    }


@pytest.mark.parametrize(
    ("name", "options"), [("roce100", ""), ("roce10", "ipv6 vlan"), ("roce10", "uc"), ("ib10", "")]
)
def test_each_operation_works_in_both_directions(stage, name, options):
    scene, reliable, path = stage("scenes", "operations", *options.split(), name=name), options != "uc", None
    if "ipv6" in options:
        path = {"dgid": f"{IPV6_PREFIX}1", "sgid_index": scene.peer.add_gid(f"{IPV6_PREFIX}2", vlan=100)}
    mr, qp = peer_of(scene, qp_type=QpType.RC if reliable else QpType.UC, path=path)

    def part(number, length=LENGTH):
        return mr.array[number * PART :][:length]

    def to(number, offset=0):
        return {"remote_addr": OWN_ADDRESS + START + number * PART + offset, "rkey": OWN_KEY}

    for number in (READ, RECEIVED, PEER_WROTE):
        part(number)[:] = list(pattern(number))
    part(OLD_VALUES)[0] = 7
    qp.post_recv([RecvWR([mr.sge(SENT * PART, PART)]), RecvWR(), RecvWR()])

    assert scene.program.line() == "the peer's turn"
    assert [(wc.opcode, wc.byte_len, wc.imm_data) for wc in completions(qp, 3)] == [
        (WcOpcode.RECV, LENGTH, None),
        (WcOpcode.RECV, 0, IMMEDIATE),
        (WcOpcode.RECV_RDMA_WITH_IMM, 0, IMMEDIATE + 1),
    ]
    for number in (SENT, WRITTEN):
        assert bytes(part(number, PART)) == pattern(number).ljust(PART, b"\0")

    written = [mr.sge(PEER_WROTE * PART, LENGTH)]
    work = [
        SendWR(WrOpcode.SEND, [mr.sge(RECEIVED * PART, LENGTH)]),
        SendWR(WrOpcode.SEND_WITH_IMM, imm_data=IMMEDIATE + 2),
        SendWR(WrOpcode.RDMA_WRITE_WITH_IMM, written, imm_data=IMMEDIATE + 3, **to(PEER_WROTE)),
    ]
    if reliable:
        work += [
            SendWR(WrOpcode.RDMA_READ, [mr.sge(PEER_READS * PART, LENGTH)], **to(PEER_READS)),
            SendWR(WrOpcode.ATOMIC_FETCH_AND_ADD, [mr.sge(0, 8)], compare_add=0x99, **to(PEER_ADDS, 5)),
        ]
    qp.post_send(work)
    completions(qp, len(work))
    if reliable:
        assert int.from_bytes(part(OLD_VALUES, 8), "little") == 0x1122334455667788
        assert bytes(part(PEER_READS)) == pattern(PEER_READS)
    scene.program.finish()


def test_a_region_may_have_huge_pages(stage):
    scene = stage("scenes", "huge_pages")
    mr, _ = peer_of(scene, size=LENGTH)
    scene.program.finish()
    assert bytes(mr.array) == pattern(WRITTEN)


@pytest.mark.parametrize("setting", ["lossless", "lossy"])
def test_a_lossless_priority_pauses_the_peer_where_a_lossy_one_drops(stage, setting):
    scene, lossless = stage("scenes", "lossless", setting, delay_ns=500), setting == "lossless"
    set_classes(scene.peer, Classes(lossless=(3,)))
    mr, qp = peer_of(scene, size=1 << 17, path={"traffic_class": 26 << 2}, path_mtu=4096, timeout=14)
    assert scene.program.line() == "ready"
    scene.node.memory.freeze()
    qp.post_send(SendWR(WrOpcode.RDMA_WRITE, [mr.sge()], remote_addr=OWN_ADDRESS, rkey=OWN_KEY))
    scene.tb.run(120_000)
    assert scene.peer.port.pauses()["paused"] == (0b10 if lossless else 0)
    assert (scene.node.counters()["rx_buffer_overflow"] == 0) == lossless
    if lossless:
        scene.node.memory.thaw()
        completions(qp, 1)
        # Its own WRITE must leave from lane 1, which obeys that priority's pauses.
        scene.node.driver.write(registers.LANE_PAUSE, lanes=0b01)
        scene.program.finish()


@pytest.mark.parametrize("name", ["full_rings", "failures"])
def test_rings_fill_and_work_fails(stage, name):
    assert stage("scenes", name).program.finish() == []


def test_indices_wrap(stage):
    scene = stage("scenes", "wrap")
    scene.program.finish()
    assert scene.node.counters()["rx_send_requests"] > 1 << 16


def test_an_armed_cq_raises_irq_once(stage):
    scene = stage("scenes", "events")
    assert [scene.node.irq for _ in iter(scene.program.line, None)] == [False, True, False, False, True]
    scene.program.finish()
    assert not scene.node.irq


def test_a_device_that_misbehaves_gives_errors_that_have_names(stage):
    codes = re.findall(r"^    (VERBENA_\w+) = (-?\d+)", driver_files()["verbena_driver.h"], re.MULTILINE)
    assert [int(code) for _, code in codes] == list(range(0, -len(codes), -1))
    unknown = "not a verbena_error"
    assert stage("scenes", "bad_device").program.finish() == [unknown, *(name for name, _ in codes), unknown]


@pytest.mark.parametrize("name", ["roce10", "ib10"])
def test_bad_arguments_are_refused_and_send_nothing(stage, name):
    scene = stage("scenes", "bad_arguments", name=name)
    scene.program.finish()
    assert scene.node.counters()["sent_pkts"] == 0


@pytest.mark.parametrize(
    ("lacking", "works"),
    [
        ({"requester": 0, "ipv6": 0}, [False, True, False, False]),
        ({"responder": 0, "atomics": 0}, [True, False, False, True]),
    ],
)
def test_what_a_build_lacks_is_unsupported(programs, lacking, works):
    params = preset("roce10", **lacking)
    with Testbed("model", params) as tb:
        program = Program(tb, add_bare_node(tb), programs(params) / "scenes", "left_out")
        with closing(program):
            assert program.finish() == ["VERBENA_OK" if each else "VERBENA_ERR_UNSUPPORTED" for each in works]


def test_the_header_of_another_build_is_refused(programs):
    with Testbed("model", "roce100") as tb:
        with closing(Program(tb, add_bare_node(tb), programs(preset("roce10")) / "example")) as program:
            assert "VERBENA_ERR_BUILD" in iter(program.line, None)


def test_activation_without_a_link_fails_and_can_be_repeated(stage):
    scene = stage("scenes", "link_down", name="ib10", wired=False)
    assert scene.program.line() == "VERBENA_ERR_LINK_DOWN"
    wire_to_peer(scene.tb, scene.node, scene.peer)
    assert scene.program.finish() == ["VERBENA_OK"]
    assert scene.node.port.state is PortState.ACTIVE


@pytest.mark.skipif(not GUIDE.parent.exists(), reason="the docs are not installed")
@pytest.mark.parametrize("metres", [0, pytest.param(1000, marks=pytest.mark.thorough)])
def test_the_guide_has_the_rate_of_each_window(stage, metres):
    scene = stage("scenes", "window", name="roce100", delay_ns=5 * metres)
    peer_of(scene, path_mtu=4096)
    marks = [(int(line.split()[1]), scene.tb.now_ns) for line in iter(scene.program.line, None)]
    scene.program.finish()
    spans = [(b[0] - a[0], b[1] - a[1]) for a, b in zip(marks[::2], marks[1::2], strict=True)]
    round_trip_us = spans[0][1] / (spans[0][0] / 4096) / 1000
    rates = " | ".join(f"{8 * size / ns:.0f}" for size, ns in spans)
    row = f"| {metres:,} m | {round_trip_us:.1f} us | {rates} |"
    print(row)
    assert row in GUIDE.read_text()
