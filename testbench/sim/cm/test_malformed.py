"""Datagrams for QP1 that no sound peer would send. None may raise, stop QP1 or use memory without bound."""

import random

import pytest

from verbena.models.spec.cm import LAYOUTS, Message
from verbena.models.spec.mad import Method, Status
from verbena.sim import Testbed, cm, verbs
from verbena.sim.subnet import Mad
from verbena.testbench.sim.cm.ends import PORT, TRY_NS, Ends, edit, fields, name, of, state
from verbena.testbench.sim.pair import SMALL, ready

CHANGES_OF_HEADER = ("base_version", "mgmt_class", "class_version", "method", "status")


def inject(ends, packet):
    """As if from the client's node. A datagram of a QP of the test's own carries it."""
    if not hasattr(ends, "carrier"):
        qp = verbs.QP(ends.a.pd, verbs.CQ(ends.a.node), qp_type=verbs.QpType.UD)
        far = {"dlid": ends.b.node.lid} if ends.tb.params.infiniband else {"dgid": ends.b.node.ip}
        ends.carrier = ready(qp), verbs.AH(qp.pd, verbs.AHAttr(**far))
    qp, ah = ends.carrier
    ends.wire.rewrite(lambda _: packet, lambda each: "deth" in each and each.deth.src_qp == qp.qp_num)
    qp.post_send(verbs.SendWR(ah=ah, remote_qpn=1))
    qp.send_cq.wait()


def extreme(choose, bits):
    return choose.choice([0, 1, (1 << bits) - 1, 0xFF << bits >> 8, choose.getrandbits(bits)])


def spoiled(choose, packet, own_ids):
    """One of the client's messages with some fields changed, or its bytes taken for another message."""
    if choose.random() < 0.4:
        packet = edit(attribute=choose.choice(list(Message)))(packet)
    layout = LAYOUTS[Mad(packet.payload).attribute]
    changes = {field.name: extreme(choose, field.width) for field in choose.sample(list(layout), 2)}
    if name(packet) == "REQ":
        changes = {"local_id": choose.getrandbits(32), "qpn": choose.randrange(20)} | changes
    elif own_ids:
        changes = dict(zip(("remote_id", "local_id"), choose.choice(own_ids), strict=True)) | changes
    if choose.random() < 0.1:
        changes[choose.choice(CHANGES_OF_HEADER)] = extreme(choose, 8)
    packet = edit(**changes)(packet)
    if choose.random() < 0.2:
        source = next(
            each for each in ("ipv4_src", "ipv6_src", "lrh_slid") if each[:-4].rstrip("_") in packet
        )
        bits = {"ipv4_src": 32, "ipv6_src": 128, "lrh_slid": 16}[source]
        packet = packet.replace(**{source: extreme(choose, bits), "src_qp": extreme(choose, 24)})
    return packet


@pytest.mark.parametrize(
    ("engine", "preset", "options", "count"),
    [
        ("model", "roce100", {}, 60),
        ("model", "roce100", {"address": "fd00::2"}, 60),
        ("model", "ib100", {}, 60),
        ("model", "ib100", {"is_global": True}, 60),
        ("rtl", SMALL, {}, 20),
    ],
)
def test_spoiled_messages(engine, preset, options, count):
    ends, choose = Ends(Testbed(engine, preset)), random.Random(str(options))
    for number, node in enumerate(ends.tb.nodes if "address" in options else (), 1):
        node.add_gid(f"fd00::{number}")
    ends.establish(**options).part()
    seeds, servers = [next(filter(of(kind), ends.tap.packets)) for kind in ("REQ", "RTU", "DREQ")], []
    for _ in range(count):
        own_ids = [(each._id, each._remote_id) for each in servers[-3:]]
        inject(ends, spoiled(choose, choose.choice(seeds[:1] + seeds), own_ids))
        while ends.listener.pending:
            request = ends.listener.get_request()
            servers.append(request.accept(ends.b.another(request.qp_type)))
    assert len(servers) >= count // 20
    ends.listener.close()
    ends.listener = cm.listen(ends.b.node, PORT + 1)
    ends.a.qp, ends.b.qp = ends.a.another(), ends.b.another()
    ends.establish(port=PORT + 1, **options).exchange()


def test_only_a_sound_req_reaches_the_listener():
    ends = Ends(dmac="02:00:00:00:00:01").establish()
    request = edit(local_id=1, qpn=2)(next(filter(of("REQ"), ends.tap.packets)))
    answers = ends.wire.tap(sender=ends.b.node)
    for packet in (
        request.replace(payload=b""),
        request.replace(payload=request.payload[:-4]),
        request.replace(payload=request.payload.ljust(4096, b"\0")),
        request.replace(qkey=1),
        request.replace(ipv4_src=0xE0000001),
        *(edit(**{key: 0x81})(request) for key in ("base_version", "mgmt_class", "method", "attribute")),
    ):
        inject(ends, packet)
    ends.tb.run(TRY_NS)
    assert (answers.frames, ends.listener.pending) == ([], 0)
    inject(ends, edit(method=Method.GET)(request))
    inject(ends, request)
    ends.listener.get_request()
    assert [Mad(packet.payload).status for packet in answers.packets] == [Status.BAD_ATTRIBUTE]


@pytest.mark.parametrize("kind", ["REJ", "DREQ"])
@pytest.mark.parametrize("wrong", ["local_id", "remote_id"])
def test_a_message_needs_both_ids_of_a_connection_to_end_it(kind, wrong):
    ends = Ends().establish()
    rtu = next(filter(of("RTU"), ends.tap.packets))
    body = {"subject": 2, "reason": 28} if kind == "REJ" else {"remote_qpn": ends.b.qp.qp_num}
    right = edit(**body)(edit(attribute=Message[kind])(rtu))
    inject(ends, edit(**{wrong: fields(rtu)[wrong] ^ 1})(right))
    ends.tb.run(10_000)
    assert state(ends.b.qp) == "RTS"
    inject(ends, right)
    ends.server.wait_closed()


def test_a_rej_of_a_req_ends_no_connection():
    ends = Ends().establish()
    inject(ends, edit(subject=0)(edit(attribute=Message.REJ)(next(filter(of("RTU"), ends.tap.packets)))))
    ends.exchange()


def test_a_response_cannot_pass_for_the_answer_to_a_rep():
    ends = Ends()
    ends.wire.drop(of("RTU"), count=None)
    ends.call()
    server = ends.listener.accept(ends.b.qp)
    for tid in range(1, 4):
        inject(ends, edit(method=Method.GET_RESPONSE, tid=tid)(next(filter(of("REQ"), ends.tap.packets))))
    ends.tb.run(10_000)
    assert server.state is cm.State.REP_SENT


def test_floods_leave_little_behind(monkeypatch):
    monkeypatch.setattr("verbena.sim.cm.manager._REMEMBERED", 4)
    monkeypatch.setattr("verbena.sim.cm.manager._UNROUTED", 4)
    ends = Ends().establish(response_timeout=31)
    request, manager = next(filter(of("REQ"), ends.tap.packets)), ends.b.node._cm
    for number in range(12):
        inject(ends, edit(local_id=number, qpn=number)(request))
        ends.listener.get_request().reject()
        inject(ends, edit(local_id=100 + number)(request).replace(ipv4_src=0x0A000100 + number))
    assert (len(manager._by_id), len(manager._by_remote_id), manager.neighbours.waiting) == (5, 5, 4)
    ends.tb.run(10 * TRY_NS)
    assert (manager.neighbours.waiting, ends.b.node.netdev._sought) == (0, [])
    ends.exchange()


def test_an_address_that_is_deleted_under_a_connection():
    ends = Ends()
    index = ends.b.node.add_gid("10.0.0.9")
    ends.establish("10.0.0.9")
    for hop_limit in (1, 2):  # So that QP1 no longer has a handle for it.
        cm.connect(ends.b.another(), ends.a.node.ip, 1, hop_limit=hop_limit)
    ends.tb.run(10_000)
    ends.b.node.del_gid(index)
    ends.server.disconnect()
    ends.server.wait_closed()
    assert ends.server.error.reason is cm.Reason.TIMEOUT
    ends.a.qp, ends.b.qp = ends.a.another(), ends.b.another()
    ends.establish().exchange()
