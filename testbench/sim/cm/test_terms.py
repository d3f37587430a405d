"""What the two ends agree on, and what either refuses."""

import pytest

from verbena.sim import Testbed, cm, verbs
from verbena.sim.verbs import QpType, VerbsError
from verbena.testbench.sim.cm.ends import PORT, TRY_NS, Ends, edit, failure, name, of, state
from verbena.testbench.sim.pair import SMALL

AGREED = ("max_rd_atomic", "max_dest_rd_atomic", "path_mtu", "retry_cnt", "rnr_retry", "timeout")


def attrs(side, names=AGREED):
    return [getattr(side.qp.query(), each) for each in names]


def test_each_side_gets_the_least_that_both_allow():
    ends = Ends()
    ends.a.qp.modify(verbs.QpState.INIT, max_rd_atomic=8, min_rnr_timer=3)
    theirs = {"max_rd_atomic": 5, "max_dest_rd_atomic": 4, "rnr_retry": 1, "qp_access_flags": verbs.Access(0)}
    ends.establish(
        max_dest_rd_atomic=2, path_mtu=512, retry_cnt=3, rnr_retry=6, timeout=9, rq_psn=77, accept=theirs
    )
    assert attrs(ends.a) == [4, 2, 512, 3, 1, 9]
    assert attrs(ends.b) == [2, 4, 512, 3, 6, 9]
    assert attrs(ends.a, ("min_rnr_timer", "rq_psn")) == [3, 77]
    assert attrs(ends.b, ("qp_access_flags", "sq_psn")) == [0, 77]
    (reply,) = ends.sent("REP")
    assert (reply["responder_resources"], reply["initiator_depth"]) == (4, 2)
    ends.exchange()


def test_the_server_may_keep_its_own_timer():
    ends = Ends().establish(timeout=19, accept={"timeout": 5, "retry_cnt": 2})
    assert attrs(ends.b, ("timeout", "retry_cnt")) == [5, 2]


@pytest.mark.parametrize(
    ("given", "delay", "timeout"), [({}, 2, 5), ({}, 15, 16), ({}, 31, 31), ({"timeout": 5}, 15, 5)]
)
def test_the_clients_timeout_covers_the_peers_delay_unless_it_was_chosen(given, delay, timeout):
    ends = Ends()
    ends.wire.rewrite(edit(ack_delay=delay), of("REP"))
    assert ends.establish(**given).a.qp.query().timeout == timeout


def test_a_lane_chooses_the_traffic_class_for_both_but_not_for_the_mads():
    ends = Ends().establish(lane=1)
    ends.exchange()
    assert {(bool(name(packet)), packet.ipv4.dscp) for packet in ends.tap.packets} == {(True, 0), (False, 8)}


def test_uc_and_the_port_spaces():
    ends = Ends(qp_options={"qp_type": QpType.UC}, port_space=cm.PortSpace.IB, qp_type=QpType.UC)
    assert failure(ends.call(qp=ends.a.another(QpType.UC))).reason is cm.Reason.INVALID_SERVICE_ID
    wrong = ends.call(qp=ends.a.another(), port_space=cm.PortSpace.IB)
    assert failure(wrong).reason is cm.Reason.INVALID_TRANSPORT_TYPE
    ends.establish(port_space=cm.PortSpace.IB).exchange()
    request = ends.sent("REQ")[-1]
    assert (request["service_id"], request["service"], request["initiator_depth"]) == (0x13F0000 + PORT, 1, 0)


def test_a_qp_on_an_srq_says_so_and_may_be_closed():
    ends = Ends()
    ends.b.qp = ends.b.another(srq=verbs.SRQ(ends.b.pd))
    ends.establish()
    assert [(each["srq"], each["flow_control"]) for each in ends.sent("REQ") + ends.sent("REP")] == [
        (0, 1),
        (1, 0),
    ]
    ends.b.qp.close()
    ends.client.wait_closed()


@pytest.mark.parametrize("fault", [None, "drop", "duplicate"])
def test_the_client_comes_down_to_the_listeners_mtu(fault):
    ends = Ends(path_mtu=1024)
    if fault:
        getattr(ends.wire, fault)(of("REJ"))
    ends.establish().exchange()
    assert [each["mtu"] for each in ends.sent("REQ")] == [5] * (1 + (fault == "drop")) + [3]
    assert attrs(ends.a, ["path_mtu"]) == attrs(ends.b, ["path_mtu"]) == [1024]


@pytest.mark.parametrize("fault", [None, "drop", "duplicate"])
def test_the_user_rejects(fault):
    ends = Ends()
    if fault:
        getattr(ends.wire, fault)(of("REJ"))
    client = ends.call()
    ends.listener.get_request().reject(b"x" * 148)
    error = failure(client)
    assert (error.reason, error.private_data, state(ends.a.qp)) == (28, b"x" * 148, "ERR")
    assert ends.listener.pending == 0


@pytest.mark.parametrize(
    ("preset", "change", "reason"),
    [
        (SMALL, {"service_id": 0x1060001}, "INVALID_SERVICE_ID"),
        (SMALL, {"class_version": 1}, "INVALID_CLASS_VERSION"),
        (SMALL, {"service": 2}, "INVALID_TRANSPORT_TYPE"),
        (SMALL, {"service": 3, "extended_service": 1}, "INVALID_TRANSPORT_TYPE"),
        (SMALL, {"mtu": 0}, "INVALID_MTU"),
        (SMALL, {"mtu": 6}, "INVALID_MTU"),
        (SMALL, {"remote_gid": 1}, "INVALID_GID"),
        (SMALL, {"local_gid": 1}, "INVALID_GID"),
        (SMALL, {"pkey": 0x8000}, "UNSUPPORTED"),
        (SMALL, {"private_data": 0x1040 << 90 * 8}, "CONSUMER_DEFINED"),
        (SMALL, {"private_data": 0x0050 << 90 * 8}, "CONSUMER_DEFINED"),
        ("ib10", {"local_gid": 0xFF << 120}, "INVALID_GID"),
        ("ib10", {"local_lid": 0}, "INVALID_LID"),
        ("ib10", {"local_lid": 0xC000}, "INVALID_LID"),
        ("ib10", {"remote_lid": 9}, "INVALID_LID"),
        ("ib10", {"sl": 1}, "INVALID_SL"),
    ],
)
def test_a_req_that_cannot_be_served_never_reaches_the_user(preset, change, reason):
    ends = Ends(Testbed("model", preset))
    if preset == "ib10":
        ends.b.node.map_sls([0, 15])
    ends.wire.rewrite(edit(**change), of("REQ"))
    error = failure(ends.call())
    assert (error.reason.name, ends.seen(), ends.listener.pending) == (reason, "REQ REJ", 0)
    assert reason in str(error)


def test_a_req_from_beyond_a_router_and_with_an_alternate_path():
    ends = Ends(Testbed("model", "ib10"))
    ends.wire.rewrite(edit(local_lid=0xFFFF, remote_lid=0xFFFF, sl=9, alternate_path=1), of("REQ"))
    ends.establish(is_global=True, sl=2).exchange()
    assert (ends.b.qp.query().ah_attr.sl, ends.sent("REP")[0]["failover"]) == (2, 1)


def test_a_reason_that_has_no_name():
    ends = Ends()
    ends.wire.rewrite(edit(reason=999), of("REJ"))
    assert failure(ends.call(port=1)).reason == 999


def test_a_rep_that_asks_for_more_than_was_offered():
    ends = Ends()
    ends.wire.rewrite(edit(initiator_depth=3), of("REP"))
    ends.call(max_dest_rd_atomic=2)
    assert failure(ends.listener.accept(ends.b.qp)).reason is cm.Reason.INSUFFICIENT_RESP_RESOURCES
    assert ends.client.error.reason is cm.Reason.INSUFFICIENT_RESP_RESOURCES


@pytest.mark.parametrize("forgetful", ["a", "b"])
def test_a_qp_that_is_offered_again_ends_its_stale_connection(forgetful):
    ends = Ends().establish()
    old, side = (ends.server, ends.a) if forgetful == "a" else (ends.client, ends.b)
    lost = ends.wire.drop(of("DREQ"), count=None)
    side.qp.modify(verbs.QpState.RESET)
    ends.tb.run(10 * TRY_NS)
    lost.remove()
    assert old.state is cm.State.ESTABLISHED
    client = ends.call(qp=ends.a.qp if forgetful == "a" else ends.a.another())
    if forgetful == "b":
        assert failure(ends.listener.accept(ends.b.qp)).reason is cm.Reason.STALE_CONN
    assert failure(client).reason is cm.Reason.STALE_CONN
    old.wait_closed()
    assert (state(old.qp), old.error) == ("ERR", None)
    for each in (ends.a, ends.b):
        each.qp.modify(verbs.QpState.RESET)
    ends.establish().exchange()


def test_a_request_whose_qp_asks_again_is_stale():
    ends = Ends()
    ends.wire.drop(of("REJ"))
    ends.call()
    request = ends.listener.get_request()
    ends.a.qp.modify(verbs.QpState.RESET)
    assert failure(ends.call()).reason is cm.Reason.STALE_CONN
    with pytest.raises(cm.ConnectError, match="stale"):
        request.accept(ends.b.qp)


def test_requests_beyond_the_backlog_get_in_by_their_retries():
    ends = Ends(backlog=2)
    clients = [ends.call(qp=ends.a.another(), private_data=bytes([n])) for n in range(5)]
    ends.tb.run(TRY_NS / 4)
    assert (ends.listener.pending, ends.sent("REJ")) == (2, [])
    servers = [ends.listener.accept(ends.b.another()) for _ in clients]
    for number, (client, server) in enumerate(zip(clients, servers, strict=True)):
        client.wait()
        assert (server.private_data[0], client.qp.query().dest_qp_num) == (number, server.qp.qp_num)
    assert len({client.port for client in clients}) == 5


def test_closing_a_listener_rejects_only_what_was_not_taken_and_frees_the_port():
    ends = Ends()
    first, second = (ends.call(qp=ends.a.another()) for _ in range(2))
    with ends.listener:
        request = ends.listener.get_request()
        ends.tb.run(10_000)
    assert failure(second).reason is cm.Reason.CONSUMER_DEFINED
    request.accept(ends.b.qp)
    first.wait()
    assert failure(ends.call()).reason is cm.Reason.INVALID_SERVICE_ID
    with pytest.raises(VerbsError, match="is closed"):
        ends.listener.get_request()
    ports = [cm.listen(ends.b.node, port).port for port in (PORT, 32768, 0, 0)]
    assert ports == [PORT, 32768, 32769, 32770]


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        (SMALL, {"private_data": bytes(57)}, "57 bytes, and a REQ has room for 56"),
        (SMALL, {"private_data": "hi"}, "must be bytes"),
        (SMALL, {"private_data": 3}, "must be bytes"),
        (SMALL, {"port": 0}, "port is 0"),
        (SMALL, {"address": "host"}, "not an IPv4 or IPv6 address"),
        (SMALL, {"address": "224.0.0.1"}, "not the address of one port"),
        (SMALL, {"address": "0.0.0.0"}, "not the address of one port"),
        (SMALL, {"address": "fd00::2"}, "no address of the same IP version"),
        (SMALL, {"sgid_index": 1}, "GID entry 1 of node0 is empty"),
        (SMALL, {"dmac": "x"}, "not a MAC address"),
        (SMALL, {"dlid": 1}, "for InfiniBand"),
        (SMALL, {"is_global": True}, "for InfiniBand"),
        (SMALL, {"response_timeout": 32}, "from 0 to 31"),
        (SMALL, {"max_retries": 16}, "from 0 to 15"),
        (SMALL, {"port_space": 0x111}, "cm.PortSpace"),
        (SMALL, {"sq_psn": 1}, "comes from the peer"),
        (SMALL, {"path_mtu": 1500}, "path_mtu is 1500"),
        (SMALL, {"colour": 1}, "no attribute 'colour'"),
        ("ib10", {"address": "10.0.0.2"}, "for Ethernet"),
        ("ib10", {"hop_limit": 3}, "is_global=True"),
        ("ib10", {"dlid": 0xC000}, "unicast LID"),
    ],
)
def test_a_call_that_is_refused_changes_nothing(preset, options, message):
    ends = Ends(Testbed("model", preset))
    with pytest.raises(VerbsError, match=message):
        ends.call(**options)
    assert state(ends.a.qp) == "RESET"
    verbs.QP(ends.a.pd, ends.a.cq, qp_type=QpType.UD, qp_num=1)


def test_misuse_of_a_listener_and_its_requests_loses_no_request():
    ends = Ends()
    for options, message in (
        ({}, "already has a listener on port 7471"),
        ({"sgid_index": 0}, "already has a listener"),
        ({"backlog": 0}, "backlog is 0"),
        ({"qp_type": QpType.UD}, "RC or UC"),
        ({"path_mtu": 1500}, "path_mtu is 1500"),
        ({"service_timeout": -1}, "service_timeout is -1"),
    ):
        with pytest.raises(VerbsError, match=message):
            cm.listen(ends.b.node, PORT, **options)
    ends.call(private_data=b"q" * 56)
    with pytest.raises(VerbsError, match="already being connected"):
        ends.call()
    for qp, options, message in (
        (ends.a.another(), {}, "is not on node1"),
        (ends.b.another(QpType.UD), {}, "needs RC or UC"),
        (ends.b.another(QpType.UC), {}, "is for RC"),
        (ends.b.qp, {"private_data": bytes(197)}, "room for 196"),
        (ends.b.qp, {"path_mtu": 1024}, "tell listen"),
    ):
        with pytest.raises(VerbsError, match=message):
            ends.listener.accept(qp, **options)
    request = ends.listener.get_request()
    with pytest.raises(VerbsError, match="room for 148"):
        request.reject(bytes(149))
    request.accept(ends.b.qp, b"p" * 196)
    with pytest.raises(VerbsError, match="already been answered"):
        request.reject()
    ends.client.wait()
    assert (request.private_data, ends.client.private_data) == (b"q" * 56, b"p" * 196)
    with pytest.raises(VerbsError, match="needs RESET or INIT"):
        ends.call()


@pytest.mark.parametrize("preset", [SMALL, "ib10"])
def test_the_manager_needs_qp1(preset):
    node, _ = Testbed("model", preset).back_to_back()
    with verbs.QP(verbs.PD(node), verbs.CQ(node), qp_type=QpType.UD, qp_num=1):
        with pytest.raises(VerbsError, match="needs QP1"):
            cm.listen(node, PORT)
    assert cm.listen(node, PORT).port == PORT


def test_things_may_be_closed_after_their_testbed():
    ends = Ends().establish()
    ends.call(qp=ends.a.another())
    ends.tb.run_until(lambda: ends.listener.pending)
    ends.tb.close()
    ends.listener.close()
    ends.server.disconnect()
    with pytest.raises(ValueError, match="testbed is closed"):
        ends.client.wait()
