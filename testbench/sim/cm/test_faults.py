"""Messages that are lost, duplicated or late, and users who are slow or change their minds."""

import random

import pytest

from verbena.models.spec.cm import Subject
from verbena.sim import Testbed, WaitError, cm, verbs
from verbena.testbench.sim.cm.ends import PORT, TRY_NS, Ends, edit, failure, name, of, state
from verbena.testbench.sim.pair import ENGINES, SMALL


def settled(ends):
    """What was sent, once every timer has had time to run out."""
    ends.tb.run(100 * TRY_NS)
    return ends.seen()


@pytest.mark.parametrize("preset", [SMALL, "ib10"])
@pytest.mark.parametrize(
    ("fault", "kind", "story"),
    [
        ("drop", "REQ", "REQ REQ REP RTU DREQ DREP"),
        ("drop", "REP", "REQ REP REQ REP REP RTU RTU DREQ DREP"),
        ("drop", "RTU", "REQ REP RTU REP RTU DREQ DREP"),
        ("drop", "DREQ", "REQ REP RTU DREQ DREQ DREP"),
        ("drop", "DREP", "REQ REP RTU DREQ DREP DREQ DREP"),
        ("duplicate", "REQ", "REQ MRA REP RTU DREQ DREP"),
        ("duplicate", "REP", "REQ REP RTU RTU DREQ DREP"),
        ("duplicate", "RTU", "REQ REP RTU DREQ DREP"),
        ("duplicate", "DREQ", "REQ REP RTU DREQ DREP DREP"),
        ("duplicate", "DREP", "REQ REP RTU DREQ DREP"),
    ],
)
def test_each_message_lost_or_duplicated(preset, fault, kind, story):
    ends = Ends(Testbed("model", preset))
    getattr(ends.wire, fault)(of(kind))
    ends.establish().exchange()
    ends.part()
    assert sorted(settled(ends).split()) == sorted(story.split())
    assert ends.listener.pending == 0


def test_the_rtl_outlasts_the_loss_of_one_of_each():
    ends = Ends(Testbed("rtl", SMALL))
    rules = [ends.wire.drop(of(kind)) for kind in ("REQ", "REP", "RTU", "DREQ", "DREP")]
    ends.establish(response_timeout=3).exchange()
    ends.part()
    assert [rule.hits for rule in rules] == [1] * 5


@pytest.mark.parametrize("late_ns", [20 * TRY_NS, 1e9])
@pytest.mark.parametrize("kind", ["REQ", "REP", "RTU"])
def test_a_message_that_turns_up_long_after_its_retry_disturbs_nothing(kind, late_ns):
    ends = Ends()
    ends.wire.delay(late_ns, of(kind))
    ends.establish()
    ends.tb.run(2 * late_ns)
    assert (ends.client.state, ends.server.state, ends.listener.pending) == (cm.State.ESTABLISHED,) * 2 + (0,)
    ends.exchange()


@pytest.mark.parametrize("seed", range(4))
def test_both_ends_close_whatever_is_lost_and_whenever_either_leaves(seed):
    ends, choose = Ends(Testbed("model", SMALL, seed=seed)), random.Random(seed)
    ends.a.node.netdev.resolve(ends.b.node.ip)
    ends.wire.delay(1.5 * TRY_NS, name, count=None, chance=0.2)
    ends.wire.duplicate(name, count=None, chance=0.2)
    ends.wire.drop(name, count=None, chance=0.3)
    clients, servers = [ends.call(qp=ends.a.another(), max_retries=15) for _ in range(4)], []
    for _ in range(40):
        ends.tb.run(choose.expovariate(3 / TRY_NS))
        if ends.listener.pending:
            servers.append(ends.listener.accept(ends.b.another()))
        if choose.random() < 0.15:
            choose.choice(clients + servers).disconnect()
    ends.listener.close()
    ends.tb.run(200 * TRY_NS)
    up = [each for each in clients + servers if each.state is not cm.State.CLOSED]
    assert {each.state for each in up} <= {cm.State.ESTABLISHED}
    pairs = {(each.qp.qp_num, each.qp.query().dest_qp_num) for each in up}
    assert pairs == {pair[::-1] for pair in pairs}
    assert all(state(each.qp) == ("RTS" if each in up else "ERR") for each in clients + servers)


@pytest.mark.parametrize("fault", [None, "drop", "duplicate"])
def test_an_mra_gives_a_slow_user_more_time(fault):
    ends = Ends()
    if fault:
        getattr(ends.wire, fault)(of("MRA"))
    client = ends.call(max_retries=1)
    request = ends.listener.get_request()
    ends.tb.run(8 * TRY_NS)  # With no MRA the client would give up after two.
    ends.server = request.accept(ends.b.qp)
    ends.server.wait()
    assert client.state is cm.State.ESTABLISHED
    assert ends.seen() == ("REQ MRA REQ MRA REP RTU" if fault == "drop" else "REQ MRA REP RTU")
    assert (ends.sent("MRA")[0]["subject"], ends.sent("MRA")[0]["service_timeout"]) == (Subject.REQ, 8)


def test_mras_do_not_hold_a_client_for_ever_and_its_wait_outlasts_them():
    ends = Ends(service_timeout=24)
    ends.wire.rewrite(edit(service_timeout=31), of("MRA"), skip=1)
    error = failure(ends.call(max_retries=2))
    assert error.reason is cm.Reason.TIMEOUT
    assert "no answer to 3 REQs, but for an MRA, so the peer did not accept in time" in str(error)
    assert 3 <= ends.tb.now_ns / (4096 << 24) < 3.001
    assert settled(ends) == "REQ MRA REQ MRA REQ MRA REJ"
    assert ends.listener.pending == 0


@pytest.mark.parametrize(("subject", "tries"), [(Subject.REP, 1), (Subject.REQ, 4)])
def test_the_server_obeys_an_mra_of_its_rep(subject, tries):
    ends = Ends()
    ends.wire.rewrite(
        lambda packet: edit(subject=subject, service_timeout=9)(edit(attribute=0x11)(packet)),
        of("RTU"),
        count=None,
    )
    ends.call()
    server = ends.listener.accept(ends.b.qp)
    ends.tb.run(3.5 * TRY_NS)
    assert (server.state, len(ends.sent("REP"))) == (cm.State.REP_SENT, tries)


def test_a_req_that_is_never_answered():
    ends = Ends()
    ends.wire.drop(of("REQ"), count=None)
    error = failure(ends.call(response_timeout=20, max_retries=3))
    assert (error.reason, state(ends.a.qp)) == (cm.Reason.TIMEOUT, "ERR")
    assert 4 <= ends.tb.now_ns / (4096 << 20) < 4.001
    assert settled(ends) == "REQ REQ REQ REQ REJ"
    (rejection,) = ends.sent("REJ")
    assert (rejection["info"] >> 64 * 8, rejection["info_length"]) == (ends.sent("REQ")[0]["guid"], 8)


@pytest.mark.parametrize(("options", "try_ns"), [({}, 4096 << 9), ({"response_timeout": 3}, 4096 << 3)])
def test_a_rep_that_is_never_answered_closes_both_ends(options, try_ns):
    ends = Ends(**options)
    ends.wire.drop(of("RTU"), count=None)
    client = ends.call(local_response_timeout=9, max_retries=2)
    assert failure(ends.listener.accept(ends.b.qp)).reason is cm.Reason.TIMEOUT
    assert 3 <= ends.tb.now_ns / try_ns < 3.1
    client.wait_closed()
    assert (client.error.reason, state(ends.a.qp), state(ends.b.qp)) == (cm.Reason.TIMEOUT, "ERR", "ERR")


def test_an_rtu_that_comes_too_late_brings_the_lost_rej_again():
    ends = Ends()
    ends.wire.delay(2 * TRY_NS, of("RTU"))
    ends.wire.drop(of("REJ"))
    client = ends.call(max_retries=0)
    failure(ends.listener.accept(ends.b.qp))
    assert (settled(ends), client.error.reason) == ("REQ REP RTU REJ REJ", cm.Reason.TIMEOUT)


def test_a_dreq_that_is_never_answered():
    ends = Ends().establish(max_retries=1)
    ends.wire.drop(count=None)
    ends.client.disconnect()
    ends.client.wait_closed()
    assert (ends.client.error.reason, ends.seen()) == (cm.Reason.TIMEOUT, "REQ REP RTU DREQ DREQ")


def without_rtu(engine="model", **options):
    """The client has sent its first message, and has lost every RTU."""
    ends = Ends(Testbed(engine, SMALL))
    ends.wire.drop(of("RTU"), count=None)
    ends.call(**options)
    ends.server = ends.listener.accept(ends.b.qp)
    ends.b.qp.post_recv(verbs.RecvWR())
    ends.client.wait()
    ends.a.qp.post_send(verbs.SendWR())
    return ends


@pytest.mark.parametrize("engine", ENGINES)
def test_data_stands_for_a_lost_rtu_and_the_user_keeps_the_events_and_the_interrupt(engine):
    ends = without_rtu(engine)
    node = ends.b.node
    ends.b.cq.req_notify()
    ends.server.wait()
    assert (ends.seen(), state(ends.b.qp), node.irq) == ("REQ REP RTU", "RTS", True)
    ends.a.cq.wait()
    ends.b.cq.wait()
    assert node.get_async_event() == verbs.AsyncEvent(
        event_type=verbs.EventType.COMM_EST, qp_num=ends.b.qp.qp_num
    )
    assert (node.irq, node.get_cq_event(), node.get_async_event(), node.irq) == (True, ends.b.cq, None, False)
    ends.exchange()


@pytest.mark.parametrize("reads", [False, True])
def test_a_comm_est_that_moderation_hides_still_counts(reads):
    ends = without_rtu(max_retries=0)
    ends.b.node.moderate_irq(events=9, ticks=0xFFFF)
    ends.b.cq.wait()
    assert ends.server.state is cm.State.REP_SENT
    if reads:
        assert ends.b.node.get_async_event().event_type is verbs.EventType.COMM_EST
        assert ends.server.state is cm.State.ESTABLISHED
    ends.server.wait()
    assert settled(ends) == "REQ REP RTU"


def test_a_comm_est_of_the_qps_last_connection_does_not_count():
    ends = Ends()
    qp, other = ends.b.qp, ends.a.another()
    verbs.connect(other, qp, psn=0)
    attr = qp.query()
    qp.modify(verbs.QpState.RESET)
    qp.modify(verbs.QpState.INIT)
    qp.modify(verbs.QpState.RTR, ah_attr=attr.ah_attr, dest_qp_num=other.qp_num)
    other.post_send(verbs.SendWR(verbs.WrOpcode.RDMA_WRITE))
    ends.a.cq.wait()
    assert ends.b.node.irq
    qp.modify(verbs.QpState.RESET)
    ends.wire.drop(of("RTU"), count=None)
    ends.call()
    assert failure(ends.listener.accept(qp)).reason is cm.Reason.TIMEOUT


def test_a_first_request_that_fails_the_qp_raises_nothing():
    ends = Ends()
    ends.wire.drop(of("RTU"), count=None)
    ends.call()
    server = ends.listener.accept(ends.b.qp)
    ends.client.wait()
    ends.a.qp.post_send(verbs.SendWR(verbs.WrOpcode.RDMA_WRITE, [ends.a.mr.sge()], rkey=1))
    server.wait()
    assert state(ends.b.qp) == "ERR"


@pytest.mark.parametrize("lost", [None, "DREQ", "DREP"])
def test_both_ends_disconnect_at_once(lost):
    ends = Ends().establish()
    ends.wire.drop(of(lost), count=bool(lost))
    ends.server.disconnect()
    ends.part()
    assert settled(ends).split()[3:] == ["DREQ", "DREQ", "DREP", "DREP"][: 3 if lost == "DREQ" else 4]


def test_a_dreq_stands_for_a_lost_rtu_but_must_name_the_qp():
    ends = Ends()
    ends.wire.drop(of("RTU"))
    ends.wire.rewrite(edit(remote_qpn=5), of("DREQ"))
    ends.call(local_response_timeout=9)
    server = ends.listener.accept(ends.b.qp)
    ends.client.wait()
    ends.client.disconnect()
    assert "disconnected before it was established" in str(failure(server))
    assert settled(ends) == "REQ REP RTU DREQ DREQ DREP"


def test_timewait_refuses_an_old_req_and_any_dreq_is_answered_after_it():
    ends = Ends().establish(timeout=10)
    ends.part()
    assert ends.server.timewait_ns == pytest.approx((4096 << 10) + (4096 << 2), rel=0.01)
    request, dreq = (next(filter(of(kind), ends.tap.packets)) for kind in ("REQ", "DREQ"))

    def again(packet):
        ends.wire.rewrite(lambda _: packet, sender=ends.a.node)
        failure(ends.call(port=1, qp=ends.a.another()))

    again(request)
    assert (ends.sent("REJ")[0]["reason"], ends.listener.pending) == (cm.Reason.STALE_CONN, 0)
    ends.tb.run(1e8)
    assert ends.server.timewait_ns == 0
    again(dreq)
    first, second = ends.sent("DREP")
    assert first == second
    again(request)
    assert ends.listener.pending == 1


@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize("how", ["close", "reset"])
def test_a_qp_that_goes_takes_its_connection_with_it(side, how):
    ends = Ends().establish()
    qp = getattr(ends, side).qp
    qp.close() if how == "close" else qp.modify(verbs.QpState.RESET)
    ends.client.wait_closed()
    ends.server.wait_closed()
    assert (settled(ends), ends.client.error, ends.server.error) == ("REQ REP RTU DREQ DREP", None, None)
    assert how == "close" or state(qp) == "RESET"


def test_a_qp_may_be_used_again_while_its_dreq_is_under_way():
    ends = Ends().establish()
    old = ends.client
    ends.wire.drop(of("DREP"))
    ends.a.qp.modify(verbs.QpState.RESET)
    ends.server.wait_closed()
    ends.b.qp.modify(verbs.QpState.RESET)
    ends.establish()
    assert old.state is cm.State.DREQ_SENT
    old.wait_closed()
    ends.exchange()


@pytest.mark.parametrize("lost", [None, "REJ"])
def test_a_client_that_leaves_withdraws_its_request(lost):
    ends = Ends()
    ends.wire.drop(of(lost), count=bool(lost))
    client = ends.call()
    request = ends.listener.get_request()
    ends.a.qp.close()
    assert "abandoned" in str(failure(client))
    ends.tb.run(10_000)
    with pytest.raises(cm.ConnectError, match="TIMEOUT, so the peer has given up"):
        request.accept(ends.b.qp).wait()
    assert state(ends.b.qp) == ("ERR" if lost else "RESET")


def test_a_rep_for_a_request_that_has_been_forgotten():
    ends = Ends()
    ends.wire.drop(of("REJ"))
    failure(ends.call(max_retries=0))
    ends.tb.run(10 * TRY_NS)
    assert failure(ends.listener.accept(ends.b.qp)).reason is cm.Reason.INVALID_COMM_ID


def test_a_client_that_leaves_before_it_has_a_route_sends_nothing():
    ends = Ends()
    ends.call().disconnect()
    assert (settled(ends), ends.client.state) == ("", cm.State.CLOSED)


def test_a_server_that_leaves_before_its_rep_has_arrived():
    ends = Ends()
    ends.wire.drop(of("REP"))
    client = ends.call()
    server = ends.listener.accept(ends.b.qp)
    server.disconnect()
    assert failure(client).reason is cm.Reason.STALE_CONN
    server.wait_closed()
    assert server.error is None


def test_a_client_whose_qp_has_been_moved_rejects_the_rep():
    ends = Ends()
    client = ends.call()
    ends.a.qp.modify(verbs.QpState.ERR)
    assert failure(ends.listener.accept(ends.b.qp)).reason is cm.Reason.CONSUMER_DEFINED
    assert "cannot move from ERR to RTR" in str(client.error)


def test_a_wait_for_a_request_ends_once_none_can_come():
    ends = Ends()
    ends.wire.delay(2e6, of("REJ"))
    ends.call(port=1, response_timeout=24)
    with pytest.raises(WaitError, match=f"listener on port {PORT} of node1 has had no request"):
        ends.listener.get_request()
    assert 2e6 < ends.tb.now_ns < 1e7


def test_a_wait_for_a_request_lasts_while_the_client_tries_and_over_a_long_cable():
    tb = Testbed("model", SMALL)
    tb.connect(tb.add_node(), tb.add_node(), delay_ns=3e6)
    ends = Ends(tb, dmac=tb.nodes[0].mac)
    ends.wire.drop(of("REQ"), count=2)
    ends.establish(dmac=ends.b.node.mac, response_timeout=22, max_retries=2)
    with pytest.raises(WaitError, match="is in ESTABLISHED"):
        ends.client.wait_closed()


def test_a_wait_that_fails_tells_of_unsettled_connections():
    ends = Ends()
    ends.call()
    with pytest.raises(WaitError, match=r"REQ_SENT, and has had an MRA(.|\n)*is in REQ_RECEIVED"):
        ends.client.wait(timeout_ns=TRY_NS)
