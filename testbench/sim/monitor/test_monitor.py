"""The public class, fed with bytes."""

import pickle
import re
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from verbena.models.spec.opcodes import Operation as Op
from verbena.models.wire import CaptureReader
from verbena.sim.errors import InputError
from verbena.sim.monitor import RULES, Monitor, ProtocolError
from verbena.testbench.sim.monitor.stories import PEER_QP, QP, ack, broken, play, send, tx

PAGE = Path(__file__).parents[3] / "docs/monitor.md"
WRONG = [send(0), ack(0, 1), ack(1, 1)]


def test_the_first_violation_is_raised_with_its_time_rule_and_packet_and_ends_the_capture(tmp_path):
    monitor = Monitor(pcap=tmp_path / "port.pcap")
    with pytest.raises(ProtocolError) as caught:
        play(monitor, WRONG)
    assert str(caught.value) == (
        "[ack-unreceived] at 200 ns: it covers PSN 0x1, and no such request has arrived\n"
        "    frame 3, sent: RC_ACKNOWLEDGE from 0.0.0.1 to 0.0.0.2, QP 0x22, PSN 0x1, ACK, MSN 1"
    )
    assert pickle.loads(pickle.dumps(caught.value)).violations == tuple(monitor.violations)
    with CaptureReader(tmp_path / "port.pcap") as reader:
        recorded = [(frame.time_ns, frame.data) for frame in reader]
    assert recorded == [(100 * number, step[1].encode()) for number, step in enumerate(WRONG)]


def test_collected_violations_and_debts_are_raised_at_the_end():
    with pytest.raises(ProtocolError) as caught, Monitor(collect=True) as monitor:
        play(monitor, [*WRONG, send(1)])
    assert [violation.rule for violation in caught.value.violations] == ["ack-unreceived", "unanswered"]
    with pytest.raises(InputError, match="has finished"):
        monitor.sent(b"")


def test_another_error_is_not_hidden_by_a_debt():
    with pytest.raises(KeyError), Monitor() as monitor:  # noqa: PT012
        play(monitor, [send(0), ack(0, 1), send(1)])
        raise KeyError


def test_a_waived_rule_is_counted_and_the_others_go_on():
    monitor = play(Monitor(waive=["icrc", "unanswered"]), [send(0), ack(0, 1, icrc=1), send(1)])
    monitor.finish()
    assert monitor.waived == {"icrc": 1, "unanswered": 1}
    assert broken([send(0), ack(1, 1, icrc=1)], waive="icrc") == ["ack-unreceived"]
    assert broken([send(0, icrc=1), ack(0, 1)], waive="ack-corrupt") == []


def test_an_fcs_is_checked_both_ways():
    def framed(step, error=0):
        data = step[1].encode().ljust(60, b"\0")
        return step[0], data + (zlib.crc32(data) ^ error).to_bytes(4, "little"), {}

    assert broken([framed(send(0)), framed(ack(0, 1))], fcs=True) == []
    assert broken([framed(send(0)), framed(ack(0, 1), 1)], fcs=True) == ["fcs"]
    assert broken([framed(send(0), 1), framed(ack(0, 1))], fcs=True) == ["ack-corrupt"]


@pytest.mark.parametrize(
    ("numbers", "rules"), [((), []), ((QP, PEER_QP), []), ((PEER_QP, QP), ["psn-order"])]
)
def test_a_connection_that_is_forgotten_may_start_anew(numbers, rules):
    monitor = play(Monitor(collect=True), [tx(Op.SEND_ONLY, 0)])
    monitor.forget(*numbers)
    play(monitor, [tx(Op.SEND_ONLY, 77)])
    assert [violation.rule for violation in monitor.violations] == rules


def test_peers_that_share_a_qp_number_are_told_apart():
    monitor = play(Monitor(), [tx(Op.SEND_ONLY, 0), tx(Op.SEND_ONLY, 5, ipv4_dst=3)])
    with pytest.raises(InputError, match=r"0\.0\.0\.2 and 0\.0\.0\.3 each have a QP 0x22"):
        monitor.forget(QP, PEER_QP)
    monitor.forget(QP, PEER_QP, peer="::ffff:0.0.0.3")
    play(monitor, [tx(Op.SEND_ONLY, 77, ipv4_dst=3)])
    with pytest.raises(ProtocolError, match="psn-order"):
        play(monitor, [tx(Op.SEND_ONLY, 77)])


@pytest.mark.parametrize(
    ("steps", "warning"),
    [([(True, bytes(60), {})], "no good RDMA frame"), ([send(0)], "never answered.*0x11")],
)
def test_a_pass_that_shows_nothing_is_warned_of(caplog, steps, warning):
    play(Monitor(), steps).finish()
    assert re.search(warning, caplog.text)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Monitor("roce"), "link is 'roce'"),
        (lambda: Monitor("infiniband", fcs=True), "fcs is for Ethernet"),
        (lambda: Monitor(waive=["icrcs"]), "did you mean 'icrc'"),
        (lambda: Monitor(ack_timeout_ns=-1), "ack_timeout_ns is -1"),
        (lambda: Monitor().sent(60), "not int"),
        (lambda: Monitor().received(b"", time_ns="now"), "time_ns is 'now'"),
        (lambda: Monitor().forget(QP), "give both numbers"),
        (lambda: Monitor().forget(QP, PEER_QP, peer="host"), "peer is 'host'"),
        (lambda: Monitor().attach(None, None, tx="a", rx="b"), "needs a running cocotb test"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_frames_as_bytes_need_neither_cocotb_nor_amaranth():
    script = "import sys; from verbena.sim.monitor import Monitor; Monitor().sent(b''); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert not {"cocotb", "amaranth"} & set(loaded.split())


@pytest.mark.skipif(not PAGE.exists(), reason="the docs are not installed")
def test_the_manual_lists_every_rule():
    rules = PAGE.read_text().partition("## The rules")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `([a-z-]+)` \|", rules, re.MULTILINE) == list(RULES)
