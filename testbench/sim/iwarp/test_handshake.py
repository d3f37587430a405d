"""Start frames: what they settle, and peers that send bad ones or none."""

import itertools
import socket
from dataclasses import astuple

import pytest

from verbena.models.wire.iwarp import Enhanced, Opcode, Start
from verbena.sim import WaitError, cm, iwarp
from verbena.sim.iwarp import Rtr
from verbena.sim.verbs import QpState, RecvWR, SendWR, WcStatus, WrOpcode
from verbena.testbench.sim.iwarp.ends import End, join, noise
from verbena.testbench.sim.iwarp.peer import Peer, read, send, tagged, write

REQUEST, REPLY = b"MPA ID Req Frame", b"MPA ID Rep Frame"
SHORT_NS = 30e6
BAD = {
    "not with MPA's key": lambda key: b"GET / HTTP/1.1\r\n",
    "it is a re": lambda key: (REPLY if key == REQUEST else REQUEST) + b"\x40\1\0\0",
    "revision 0": lambda key: key + b"\x40\0\0\0",
    "revision 3": lambda key: key + b"\x40\3\0\0",
    "513 bytes": lambda key: key + b"\x40\1\2\1",
    "needs 4 bytes": lambda key: key + b"\x50\2\0\2ab",
}


def pair(stack, client, server, **attrs):
    return join(*(End(stack.enter_context(iwarp.Node(**options))) for options in (client, server)), **attrs)


def reply(*depths, **flags):
    return Start(reply=True, revision=2, enhanced=Enhanced(*depths, **flags))


@pytest.mark.parametrize("wishes", list(itertools.product([False, True], repeat=4)))
def test_the_crc_is_on_if_either_asks_and_markers_go_to_whoever_asks(stack, wishes):
    crc_a, markers_a, crc_b, markers_b = wishes
    a, b = pair(stack, {"crc": crc_a, "markers": markers_a}, {"crc": crc_b, "markers": markers_b})
    assert astuple(a.connection.negotiated)[:4] == (2, crc_a or crc_b, markers_a, markers_b)
    assert astuple(b.connection.negotiated)[:4] == (2, crc_a or crc_b, markers_b, markers_a)
    a.post(WrOpcode.RDMA_WRITE, a.region(noise(2000)), middle := b.region(2000))
    a.post(WrOpcode.RDMA_READ, copy := a.region(2000), middle)
    a.cq.wait(2)
    assert bytes(copy.array) == noise(2000)


@pytest.mark.parametrize(
    ("asked", "answer", "depths"),
    [((3, 9), (5, 3), (5, 3)), ((9, 2), (2, 7), (2, 7)), ((0x3FFF, 0x3FFF), (0x3FFF, 0x3FFF), (5, 7))],
)
def test_a_server_lowers_each_depth_to_the_clients_other(stack, asked, answer, depths):
    peer = Peer(stack).as_client(
        Start(revision=2, enhanced=Enhanced(*asked)), max_dest_rd_atomic=5, max_rd_atomic=7
    )
    terms, attr = peer.connection.negotiated, peer.qp.query()
    assert peer.reply == reply(*answer)
    assert (terms.ird, terms.ord) == (attr.max_dest_rd_atomic, attr.max_rd_atomic) == depths
    assert (terms.peer_ird, terms.peer_ord) == asked


@pytest.mark.parametrize(
    ("answer", "depths"), [((2, 3), (3, 2)), ((60, 5), (5, 7)), ((0x3FFF, 0x3FFF), (5, 7))]
)
def test_a_client_takes_the_depths_of_the_reply(stack, answer, depths):
    peer = Peer(stack).as_server(reply(*answer), max_dest_rd_atomic=5, max_rd_atomic=7)
    terms = peer.connection.negotiated
    assert peer.request.enhanced == Enhanced(5, 7, True, True, True, True)
    assert (terms.ird, terms.ord, terms.rtr, peer.state) == (*depths, Rtr.NONE, QpState.RTS)
    assert (terms.peer_ird, terms.peer_ord) == answer


def test_a_server_that_fails_before_the_rtr_has_come_blames_mpa(stack):
    peer = Peer(stack).as_client(Start(revision=2, enhanced=Enhanced(1, 1, True, write_rtr=True)))
    peer.qp.post_send(SendWR(WrOpcode.LOCAL_INV, invalidate_rkey=peer.memory.rkey ^ 1 << 20))
    assert peer.terminate()[0] == (2, 0, 5)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(reply(1, 17), (2, 0, 6)), (reply(1, 1, peer_to_peer=True, send_rtr=True), (2, 0, 7))],
)
def test_a_client_terminates_if_it_cannot_do_what_the_reply_says(stack, answer, cause):
    peer = Peer(stack, rtr=Rtr.WRITE | Rtr.READ).as_server(answer)
    assert peer.terminate()[0] == cause
    with pytest.raises(iwarp.TerminateError):
        peer.connection.wait()
    assert peer.state is QpState.ERR


def test_with_no_rtr_in_common_both_ends_learn_why(stack):
    a, b = (End(stack.enter_context(iwarp.Node(rtr=rtr))) for rtr in (Rtr.READ, Rtr.SEND))
    with pytest.raises(iwarp.TerminateError, match="sent a Terminate, MPA_NO_MATCHING_RTR"):
        join(a, b)
    with pytest.raises(iwarp.TerminateError, match="received a Terminate, MPA_NO_MATCHING_RTR"):
        b.connection.wait()


@pytest.mark.parametrize("rtr", Rtr.ANY)
def test_after_any_rtr_the_server_may_send_first_and_no_work_is_used_up(stack, rtr):
    a, b = pair(stack, {}, {"rtr": rtr}, max_rd_atomic=1)
    assert a.connection.negotiated.rtr == b.connection.negotiated.rtr == rtr
    for near, far in (b, a), (a, b):
        far.qp.post_recv(RecvWR(wr_id=1))
        near.qp.post_send([SendWR(wr_id=2), SendWR(WrOpcode.RDMA_READ, wr_id=3)])
        assert near.results(2) + far.results(1) == [(n, WcStatus.SUCCESS) for n in (2, 3, 1)]


@pytest.mark.parametrize(
    ("flag", "message"),
    [("write_rtr", write(1, 0, b"")), ("read_rtr", read(1, 0, 0, sink=(1, 0))), ("send_rtr", send())],
)
def test_each_rtr_is_an_empty_message_that_the_server_waits_for(stack, flag, message):
    flags = {"peer_to_peer": True, flag: True}
    client = Peer(stack).as_server(reply(1, 1, **flags))
    assert [segment.encode() for segment in client.segments(1)] == [message]

    server = Peer(stack).as_client(Start(revision=2, enhanced=Enhanced(0, 0, **flags)))
    server.qp.post_send(SendWR())
    assert (server.reply, server.cq.poll(), server.connection.state) == (
        reply(0, 0, **flags),
        [],
        cm.State.REP_SENT,
    )
    server.say(message)
    expected = [tagged(2, 1, 0)] * (flag == "read_rtr") + [send()]
    assert sorted(segment.encode() for segment in server.segments(len(expected))) == sorted(expected)
    assert server.connection.state is cm.State.ESTABLISHED


def test_a_node_that_offers_no_rtr_still_takes_one_as_a_server(stack):
    a, b = pair(stack, {"rtr": Rtr.NONE}, {})
    assert a.connection.negotiated.rtr == b.connection.negotiated.rtr == Rtr.NONE
    flags = {"peer_to_peer": True, "send_rtr": True}
    peer = Peer(stack, a.node).as_client(Start(revision=2, enhanced=Enhanced(**flags)))
    assert peer.reply == reply(0, 0, **flags)


def test_an_rtr_that_is_a_read_counts_against_the_depth(stack):
    peer = Peer(stack).as_server(reply(1, 1, peer_to_peer=True, read_rtr=True))
    peer.qp.post_send(SendWR(WrOpcode.RDMA_READ))
    assert [segment.msn for segment in peer.segments(1)] == [1]
    peer.say(tagged(2, 1, 0))
    assert [segment.msn for segment in peer.segments(1)] == [2]


def test_without_an_rtr_a_server_holds_its_sends_until_the_client_has_sent(stack):
    peer = Peer(stack).as_client()
    peer.qp.post_send(SendWR())
    with pytest.raises(WaitError, match="may not send before the client has"):
        peer.cq.wait(timeout_ns=0)
    assert peer.segments(0) == []
    peer.say(write(0, 0, b""))
    assert peer.segments(1)[0].opcode is Opcode.SEND


def test_revision_2_speaks_1_with_a_peer_that_does(stack):
    a, b = pair(stack, {"revision": 1}, {}, max_rd_atomic=3)
    assert (
        astuple(a.connection.negotiated)
        == astuple(b.connection.negotiated)
        == (1, True, False, False, 16, 3, Rtr.NONE, None, None)
    )
    assert Peer(stack).as_server(Start(reply=True, revision=1)).connection.negotiated.revision == 1


def test_a_server_of_revision_1_drops_a_client_of_2(stack):
    old = stack.enter_context(iwarp.Node(revision=1))
    client = cm.connect(Peer(stack).qp, old.ip, cm.listen(old, 0).port)
    with pytest.raises(cm.ConnectError, match="only MPA revision 1"):
        client.wait()


@pytest.mark.parametrize(("revision", "room"), [(1, 512), (2, 508)])
def test_private_data_keeps_its_length_up_to_the_limit(stack, revision, room):
    node = stack.enter_context(iwarp.Node(revision=revision))
    a, b, listener = End(node), End(node), cm.listen(node, 0)
    with pytest.raises(ValueError, match=f"room for {room}"):
        cm.connect(a.qp, node.ip, listener.port, bytes(room + 1))
    client = cm.connect(a.qp, node.ip, listener.port, noise(room))
    request = listener.get_request()
    for answer in (request.reject, lambda data: request.accept(b.qp, data)):
        with pytest.raises(ValueError, match=f"room for {room}"):
            answer(bytes(room + 1))
    request.accept(b.qp, b"\0\1\0")
    client.wait()
    assert (request.private_data, client.private_data) == (noise(room), b"\0\1\0")


@pytest.mark.parametrize("fault", BAD)
def test_a_listener_drops_a_bad_request_and_goes_on(stack, fault):
    peer = Peer(stack)
    listener = cm.listen(peer.node, 0)
    peer.dial(listener).put(BAD[fault](REQUEST))
    assert peer.until_end() == b""
    with pytest.raises(WaitError, match=f"bad start frame: .*{fault}"):
        listener.get_request(0)
    peer.dial(listener).put(Start(private_data=b"good").encode())
    assert listener.get_request().private_data == b"good"


@pytest.mark.parametrize("fault", BAD)
def test_a_client_fails_on_a_bad_reply(stack, fault):
    peer = Peer(stack).called()
    peer.post_receives(1)
    peer.put(BAD[fault](REPLY))
    with pytest.raises(cm.ConnectError, match=f"bad start frame: .*{fault}"):
        peer.connection.wait()
    assert (peer.until_end(), peer.results(1)) == (b"", [(0, WcStatus.WR_FLUSH_ERR)])


def test_a_start_frame_cut_at_any_byte_makes_no_connection(stack):
    node = Peer(stack).node
    listener = cm.listen(node, 0)
    for cut in range(26):
        client = Peer(stack, node).dial(listener)
        client.put((REQUEST + b"\x50\2\0\6\0\1\0\1hi")[:cut])
        client.socket.shutdown(socket.SHUT_WR)
        assert (client.until_end(), listener.pending) == (b"", 0)

        server = Peer(stack, node).called()
        server.put((REPLY + b"\x50\2\0\6\0\1\0\1hi")[:cut])
        server.socket.close()
        with pytest.raises(cm.ConnectError, match="cut inside the reply" if cut else "cut with no reply"):
            server.connection.wait()
        assert server.state is QpState.ERR


def test_a_client_that_gives_up_cannot_be_accepted(stack):
    node = Peer(stack).node
    listener = cm.listen(node, 0)
    client = cm.connect(End(node).qp, node.ip, listener.port)
    request = listener.get_request()
    client.disconnect()
    node.run_until(lambda: request._connection.error)
    with pytest.raises(cm.ConnectError, match="given up"):
        request.accept(End(node).qp)


def test_a_client_that_leaves_before_its_rtr_is_an_error(stack):
    peer = Peer(stack).as_client(Start(revision=2, enhanced=Enhanced(peer_to_peer=True, write_rtr=True)))
    peer.socket.close()
    with pytest.raises(cm.ConnectError, match="before the client was ready"):
        peer.connection.wait()


@pytest.mark.parametrize("state", ["REQ_SENT", "REP_SENT", "DREQ_SENT"])
def test_a_silent_peer_is_given_up(stack, state):
    peer = Peer(stack, patience_ns=10 * SHORT_NS)
    if state == "REQ_SENT":
        peer.called()
    elif state == "REP_SENT":
        peer.as_client(Start(revision=2, enhanced=Enhanced(peer_to_peer=True, write_rtr=True)))
    else:
        peer.as_client().connection.disconnect()
    peer.connection.wait_closed()
    assert f"no answer for 0.3 s in {state}" in str(peer.connection.error)
    assert (peer.connection.error.reason, peer.state, peer.until_end()) == (
        cm.Reason.TIMEOUT,
        QpState.ERR,
        b"",
    )


def test_a_full_backlog_holds_clients_back_and_a_silent_one_loses_its_place(stack):
    node = stack.enter_context(iwarp.Node(patience_ns=10 * SHORT_NS))
    listener = cm.listen(node, 0, backlog=1)
    silent, first, second = (Peer(stack, node).dial(listener) for _ in range(3))
    first.put(Start(private_data=b"1").encode())
    second.put(Start(private_data=b"2").encode())
    assert silent.until_end() == b""
    node.run_until(lambda: listener.pending)
    node.run(SHORT_NS)
    assert listener.pending == 1
    assert listener.get_request().private_data == b"1"
    node.run_until(lambda: listener.pending)
    listener.close()
    assert second.start_frame().reject
