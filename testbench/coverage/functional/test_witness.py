"""What the witness samples in short stories on the RTL."""

from contextlib import contextmanager
from functools import partial

from verbena.models.spec.codes import QpState, QpType, WcStatus
from verbena.models.spec.opcodes import Nak, Operation
from verbena.models.spec.presets import PRESETS
from verbena.testbench.coverage.functional.plan import TABLES
from verbena.testbench.coverage.functional.witness import Witness
from verbena.testbench.hca.cases.sqe import enter_sqe
from verbena.testbench.hca.cases.support import MTU, events
from verbena.testbench.hca.rig import PSNS, rigged

REASONS = {sample: reason for table in TABLES for sample, reason in table.bins()}


@contextmanager
def witnessed(preset="roce10", rtl="a"):
    """Gives a rig, and a function that takes a table's samples so far."""
    samples = set()

    def take(table):
        rig.settle()
        assert [sample for sample in samples if REASONS[sample]] == []
        taken = {sample for sample in samples if sample[0] == table}
        samples.difference_update(taken)
        return {" / ".join(sample[1:]) for sample in taken}

    with rigged("rtl", PRESETS[preset], rtl=rtl, witness=partial(Witness, samples)) as rig:
        yield rig, take


def test_a_request_is_classed_by_its_psn_across_the_wrap():
    with witnessed() as (rig, take):
        _, peer = rig.raw(psn=PSNS - 1, path_mtu=MTU)
        for send, due in (
            (lambda: peer.read(-1, 2 * MTU), "RC_READ_REQUEST / empty / none"),
            (lambda: peer.write(1, b"x" * 8), "RC_WRITE_ONLY / whole words / none"),
            (lambda: peer.write(3, b"x"), "RC_WRITE_ONLY / padded / gap"),
            (lambda: peer.write(2, b"x" * MTU, icrc=0), "RC_WRITE_ONLY / MTU / corrupted"),
            (lambda: peer.write(2), "RC_WRITE_ONLY / empty / reordered"),
            (lambda: peer.write(-1, bytes(MTU + 1)), "RC_WRITE_ONLY / over MTU / duplicated"),
        ):
            send()
            peer.drain()
            assert take("received") == {due}
        assert take("acknowledgements") == {"ACK with credits / sent", "NAK PSN_SEQUENCE / sent"}


def test_a_packet_that_reaches_no_qp_fills_no_bin():
    with witnessed() as (rig, take):
        _, peer = rig.raw()
        peer.write(0, pkey=0x8001)
        peer.hears_nothing()
        assert (take("received"), take("services")) == (set(), {"RC / RC / dropped"})


def test_a_request_after_an_rnr_nak_is_no_duplicate():
    with witnessed() as (rig, take):
        _, peer = rig.raw()
        for _ in range(2):
            peer.send(Operation.SEND_ONLY, 0)
            peer.hears("RNR 0")
        assert take("received") == {"RC_SEND_ONLY / empty / none"}


def test_an_ack_is_a_gap_only_if_it_jumps_over_data():
    with witnessed() as (rig, take):
        end, peer = rig.raw()
        for post in (end.write, end.write, end.read, end.write):
            post(0)
        for send, due in (
            (lambda: peer.ack(1), "RC_ACKNOWLEDGE / empty / none"),
            (lambda: peer.ack(1), "RC_ACKNOWLEDGE / empty / duplicated"),
            (lambda: peer.ack(3), "RC_ACKNOWLEDGE / empty / gap"),
            (lambda: peer.send(Operation.READ_RESPONSE_ONLY, 2), "RC_READ_RESPONSE_ONLY / empty / reordered"),
            (lambda: peer.nak(3, Nak.REMOTE_ACCESS), "RC_ACKNOWLEDGE / empty / none"),
        ):
            peer.drain()
            send()
            peer.drain()
            assert take("received") == {due}
        assert end.statuses(4)[-1] is WcStatus.REM_ACCESS_ERR
        assert "RC_READ_REQUEST / empty / again" in take("sent")
        assert take("statuses") == {"SUCCESS / RC / send", "REM_ACCESS_ERR / RC / send"}
        assert take("events") == set()
        events(rig.a)
        assert (take("events"), take("causes")) == ({"QP_FAILED"}, {"SEND_ERROR / RC"})


def test_moves_by_the_driver_and_by_the_hca_are_told_apart():
    with witnessed("ib10") as (rig, take):
        end, _ = rig.raw(qp_type=QpType.UC)
        take("moves")
        enter_sqe(end)
        end.qp.modify(QpState.ERR)
        assert (take("failures"), take("moves")) == ({"UC / RTS / SQE"}, {"UC / SQE / ERR"})
        assert take("port") == {"DOWN / INIT", "INIT / ARMED", "ARMED / ACTIVE"}


def test_a_model_node_gives_no_samples():
    with witnessed() as (rig, take):
        a, _ = rig.pair()
        a.write(4)
        a.succeed()
        assert take("sent") == {"RC_WRITE_ONLY / whole words / new"}
        assert take("received") == {"RC_ACKNOWLEDGE / empty / none"}
