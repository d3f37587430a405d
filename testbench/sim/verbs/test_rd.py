"""What the verbs and the commands refuse of Reliable Datagram."""

import pytest

from verbena.models.spec import registers
from verbena.models.spec.limits import ParameterError
from verbena.models.spec.presets import preset
from verbena.models.spec.registers import Command, Outcome
from verbena.models.wire import Framing, Packet
from verbena.sim import Testbed, WaitError, verbs
from verbena.sim.verbs import QpState, QpType
from verbena.testbench.sim.pair import ENGINES, ready

RD = preset("ib10", rd=1)


class Domain:
    def __init__(self, context):
        self.pd, self.cq, self.rdd = verbs.PD(context), verbs.CQ(context), verbs.RDD(context)
        self.srq, self.eec = verbs.SRQ(self.pd), verbs.EEC(self.rdd)
        self.qp = ready(self.make(qp_type=QpType.RD, rdd=self.rdd, srq=self.srq))

    def make(self, **options):
        return verbs.QP(self.pd, self.cq, **options)


@pytest.fixture
def domains():
    return [Domain(node) for node in Testbed("model", RD).back_to_back()]


def closed(thing):
    thing.close()
    return thing


def rc_with_an_eec(a, b):
    qp = a.make()
    verbs.connect(qp, b.make())
    qp.post_send(verbs.SendWR(eec=a.eec))


REFUSALS = {
    "needs an rdd": lambda a, b: a.make(qp_type=QpType.RD, srq=a.srq),
    "and an srq": lambda a, b: a.make(qp_type=QpType.RD, rdd=a.rdd),
    "rdd is for an RD QP": lambda a, b: a.make(rdd=a.rdd),
    "RDD .* of": lambda a, b: a.make(qp_type=QpType.RD, rdd=b.rdd, srq=a.srq),
    "RDD .* closed": lambda a, b: verbs.EEC(closed(verbs.RDD(a.pd.context))),
    "QP for management": lambda a, b: verbs.EEC(a.rdd, eec_num=1),
    "eec_num": lambda a, b: verbs.EEC(a.rdd, eec_num=a.qp.qp_num),
    "qp_num": lambda a, b: a.make(qp_num=a.eec.eec_num),
    "has no timeout": lambda a, b: a.qp.modify(QpState.RTS, timeout=3),
    "has no qkey": lambda a, b: a.eec.modify(QpState.INIT, qkey=3),
    "needs ah_attr": lambda a, b: ready(a.eec),
    "joins two EECs": lambda a, b: verbs.connect(a.qp, b.qp),
    "EEC": lambda a, b: verbs.connect(a.eec, b.make()),
    "needs eec": lambda a, b: a.qp.post_send(verbs.SendWR()),
    "EEC .* of": lambda a, b: a.qp.post_send(verbs.SendWR(eec=b.eec)),
    "EEC .* closed": lambda a, b: a.qp.post_send(verbs.SendWR(eec=closed(a.eec))),
    "needs remote_qpn": lambda a, b: a.qp.post_send(verbs.SendWR(eec=a.eec)),
    "remote_qpn": lambda a, b: a.qp.post_send(verbs.SendWR(eec=a.eec, remote_qpn=1 << 24)),
    "LOCAL_INV": lambda a, b: a.qp.post_send(verbs.SendWR(verbs.WrOpcode.LOCAL_INV, eec=a.eec)),
    "SEND_WITH_INV": lambda a, b: a.qp.post_send(verbs.SendWR(verbs.WrOpcode.SEND_WITH_INV, eec=a.eec)),
    "eec is for an RD QP": rc_with_an_eec,
    "post them there": lambda a, b: a.qp.post_recv(verbs.RecvWR()),
    "only UD has multicast": lambda a, b: a.qp.attach_mcast("ff12::1"),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_misuse_is_refused_by_name(domains, words):
    with pytest.raises(verbs.VerbsError, match=words):
        REFUSALS[words](*domains)


def test_a_domain_outlives_its_qps_and_eecs_and_their_numbers_come_free(domains):
    a, b = domains
    verbs.connect(a.eec, b.eec)
    for user in (a.qp, a.eec):
        with pytest.raises(verbs.VerbsError, match=repr(user)):
            a.rdd.close()
        user.close()
    a.rdd.close()
    assert a.make(qp_num=a.eec.eec_num).query().qp_state is QpState.RESET


def test_a_wait_that_fails_names_the_eec_that_holds_a_send_up(domains):
    a, b = domains
    verbs.connect(a.eec, b.eec)
    a.eec.modify(QpState.SQD)
    a.qp.post_send(verbs.SendWR(eec=a.eec, remote_qpn=b.qp.qp_num))
    with pytest.raises(WaitError, match=f"EEC {a.eec.eec_num:#x} is in SQD"):
        a.cq.wait()


def test_a_context_outlives_its_domains():
    node, _ = Testbed("model", RD).back_to_back()
    with node.open_context() as context:
        eec = verbs.EEC(verbs.RDD(context))
        with pytest.raises(verbs.VerbsError, match="RDD"):
            context.close()
        eec.close()
        eec.rdd.close()


def test_only_infiniband_has_the_option():
    with pytest.raises(ParameterError, match="only for InfiniBand"):
        preset("roce10", rd=1)


def outcome(node, **fields):
    usual = {"qpn": 9, "state": QpState.INIT, "type": QpType.RD, "sq_log": 4, "rq_log": 4, "shared": 1}
    return node.driver.command(Command.MODIFY_QP, registers.QP, **usual | fields)["outcome"]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_build_without_rd_refuses_it(engine):
    with Testbed(engine, "ib10") as tb:
        node = tb.add_node()
        node.set_lid(1)
        wire, pd = tb.open_wire(node), verbs.PD(node)
        with pytest.raises(verbs.VerbsError, match="rd"):
            verbs.RDD(node)
        with pytest.raises(verbs.VerbsError, match="rd"):
            verbs.QP(pd, verbs.CQ(node), qp_type=QpType.RD, srq=verbs.SRQ(pd))
        assert node.driver.read(registers.FEATURE)["rd"] == 0
        assert outcome(node) == outcome(node, is_eec=1) == Outcome.BAD_ARGUMENT
        qp = ready(verbs.QP(pd, verbs.CQ(node), qp_type=QpType.UD))
        wire.send(Packet.build(Framing.IB_LOCAL, 0x44, dlid=1, slid=2, dest_qp=qp.qp_num))
        assert wire.drain() == []
        assert node.counters("rx_bad_header") == {"rx_bad_header": 1}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_record_of_the_type_rd_must_be_shared(engine):
    with Testbed(engine, RD) as tb:
        node = tb.add_node()
        assert node.driver.read(registers.FEATURE)["rd"] == 1
        assert outcome(node, shared=0) == outcome(node, shared=0, is_eec=1) == Outcome.BAD_ARGUMENT
        assert outcome(node) == outcome(node, qpn=10, is_eec=1) == Outcome.OK
