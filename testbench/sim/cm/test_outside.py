"""The manager against what Linux really sent, and its messages as Wireshark reads them."""

import random
from ipaddress import ip_address

import pytest

from verbena.models.spec.cm import LAYOUTS, Message
from verbena.models.wire import CaptureWriter, Framing, Link, Packet, decode
from verbena.sim import Testbed, cm, verbs
from verbena.sim.cm.messages import build
from verbena.sim.subnet import Mad
from verbena.sim.verbs.addresses import mac_text
from verbena.testbench.models.wire.outside import read, sample, tshark
from verbena.testbench.sim.cm.ends import PORT, Ends, edit, fields, name
from verbena.testbench.sim.pair import ENGINES, SMALL, Side

RPING_PORT = 7174
# Wireshark's name for each field in turn, with "-" where it gives no number. It does not decode an MRA, and
# it misplaces the flow label and the rate.
WIRESHARK = {
    "REQ": "req req.serviceid req.localcaguid req.localqkey req.localqpn req.responderres req.localeecn "
    "req.initdepth req.remoteeecn req.remoteresptout req.transpsvctype req.e2eflowctrl req.startpsn "
    "req.localresptout req.retrcount req.pkey req.pppmtu req.rdcexist req.rnrretrcount req.maxcmretr req.srq "
    "req.ext_transport req.prim_locallid req.prim_remotelid - - - - req.prim_tfcclass req.prim_hoplim "
    "req.prim_sl req.prim_subnetlocal req.prim_localacktout",
    "REP": "rep rep.remotecommid rep.localqkey rep.localqpn rep.localeecn rep.startpsn rep.respres "
    "rep.initdepth rep.tgtackdelay rep.failoveracc rep.e2eflowctrl rep.rnrretrcount rep.srq rep.localcaguid",
    "RTU": "rtu.localcommid rtu.remotecommid",
    "REJ": "rej.localcommid rej.remotecommid rej.msgrej rej.rejinfolen rej.reason",
    "DREQ": "dreq.localcommid dreq.remotecommid req.remoteqpneecn",
    "DREP": "drsp.localcommid drsp.remotecommid",
}


def test_wireshark_reads_the_tables_and_the_messages_of_real_connections(tmp_path):
    choose, expected = random.Random(1), []
    ends = Ends(path_mtu=1024).establish(private_data=b"hi", accept={"private_data": b"ho"})
    ends.part()
    for number, node in enumerate(ends.tb.nodes, 1):
        node.add_gid(f"fd00::{number}")
    ends.call("fd00::2", qp=ends.a.another(), path_mtu=1024)
    ends.listener.get_request()
    assert ends.seen() == "REQ REJ REQ REP RTU DREQ DREP REQ"

    with CaptureWriter(path := tmp_path / "cm.pcap", Link.ETHERNET) as writer:
        for packet in ends.tap.packets:
            writer.write(packet.encode(), 0)
        for kind in list(WIRESHARK) * 4:
            values = LAYOUTS[Message[kind]].unpack(choose.randbytes(232))
            labels = zip(WIRESHARK[kind].split(), values.values(), strict=False)
            expected.append({f"infiniband.cm.{label}": value for label, value in labels if label != "-"})
            del values["private_data"]
            payload = build(Message[kind], 1, **values).raw
            writer.write(Packet.build(Framing.ROCE_V2_IPV4, 0x64, dest_qp=1, payload=payload).encode(), 0)
    ip = [f"infiniband.cm.req.ip_cm.{each}" for each in ("sip4", "dip4", "sip6", "dip6", "sport", "private")]
    others = ["_ws.col.Info", "infiniband.cm.req.serviceid.dport", "infiniband.cm.rep.private"]
    rows = tshark(path, *set().union(*expected), *ip, *others)

    for values, seen in zip(expected, rows[8:], strict=True):
        assert {label: int(seen[label], 0) for label in values} == values
    assert [row["_ws.col.Info"].split()[1] for row in rows[:7]] == [
        *("ConnectRequest", "ConnectReject", "ConnectRequest", "ConnectReply", "ReadyToUse"),
        *("DisconnectRequest", "DisconnectReply"),
    ]
    assert [rows[2][label] for label in ip] == [
        "10.0.0.1",
        "10.0.0.2",
        "",
        "",
        "0x8000",
        "6869".ljust(112, "0"),
    ]
    assert [rows[7][label] for label in ip[:4]] == ["", "", "fd00::1", "fd00::2"]
    assert (int(rows[2][others[1]], 0), rows[3][others[2]]) == (PORT, "686f".ljust(392, "0"))


class Stand:
    """A node that stands where the receiver of a captured packet stood."""

    def __init__(self, engine, packet, qp_num):
        self.tb = tb = Testbed(engine, SMALL)
        self.node = tb.add_node(mac=mac_text(packet.eth.dst), ip=str(ip_address(packet.ipv4.dst)))
        self.wire, self.side = tb.open_wire(self.node), Side(self.node, qp_num=qp_num)
        self.dmac = mac_text(packet.eth.src)

    def heard(self):
        (frame,) = self.wire.drain()
        return decode(frame.data)

    def ask(self, packet):
        self.wire.send(packet)
        return self.heard()


def captured(capture, link=Link.ETHERNET):
    return [decode(frame.data, link) for frame in read(sample(capture))]


def differences(ours, theirs):
    """The fields in which two messages differ, once their headers are known to agree."""
    assert ours.payload[:8] + ours.payload[16:24] == theirs.payload[:8] + theirs.payload[16:24]
    assert (ours.bth.dest_qp, ours.bth.pkey, ours.deth) == (theirs.bth.dest_qp, theirs.bth.pkey, theirs.deth)
    return {key for key, value in fields(ours).items() if value != fields(theirs)[key]}


@pytest.mark.parametrize("engine", ENGINES)
def test_it_answers_linuxs_client_as_linux_did(engine):
    request, reply, ready, first, ack, *_, dreq, drep = captured("rping_v4")
    stand = Stand(engine, request, fields(reply)["qpn"])
    listener = cm.listen(stand.node, RPING_PORT, dmac=stand.dmac)
    stand.wire.send(request)
    server = listener.accept(stand.side.qp, rq_psn=fields(reply)["psn"])
    ours = stand.heard()
    assert differences(ours, reply) == {"local_id", "ack_delay", "flow_control"}
    assert (server.peer, Mad(ours.payload).tid) == (("192.0.2.2", 0xD301), Mad(reply.payload).tid)

    own_id = fields(ours)["local_id"]
    stand.wire.send(edit(remote_id=own_id)(ready))
    server.wait()
    stand.side.qp.post_recv(verbs.RecvWR([stand.side.mr.sge()]))
    assert stand.ask(first).bth.psn == ack.bth.psn
    assert stand.side.cq.wait()[0].byte_len == len(first.payload)
    ours = stand.ask(edit(remote_id=own_id)(dreq))
    assert (differences(ours, drep), Mad(ours.payload).tid) == ({"local_id"}, Mad(drep.payload).tid)
    assert server.state is cm.State.CLOSED


@pytest.mark.parametrize("engine", ENGINES)
def test_it_asks_linuxs_server_as_linux_did(engine):
    request, reply, ready, first, *_, dreq, drep = captured("rping_v4")
    stand = Stand(engine, reply, fields(request)["qpn"])
    as_linux = {"response_timeout": 20, "max_retries": 15, "timeout": 19, "path_mtu": 1024}
    as_rping = {"max_rd_atomic": 1, "max_dest_rd_atomic": 1, "rq_psn": fields(request)["psn"]}
    path = {"dmac": stand.dmac, "flow_label": fields(request)["flow_label"]}
    client = cm.connect(stand.side.qp, "192.0.2.1", RPING_PORT, **as_linux | as_rping | path)
    ours = stand.heard()
    assert differences(ours, request) == {"local_id", "flow_control", "private_data"}
    assert (fields(ours)["private_data"] ^ fields(request)["private_data"]) == (
        client.port ^ 0xD301
    ) << 88 * 8

    own_id = fields(ours)["local_id"]
    rtu = stand.ask(edit(remote_id=own_id)(reply))
    assert (differences(rtu, ready), Mad(rtu.payload).tid) == ({"local_id"}, Mad(ours.payload).tid)
    stand.side.qp.post_send(verbs.SendWR())
    send = stand.heard()
    assert (send.bth.dest_qp, send.bth.psn) == (first.bth.dest_qp, first.bth.psn)
    client.disconnect()
    assert differences(stand.heard(), dreq) == {"local_id"}
    stand.wire.send(edit(remote_id=own_id)(drep))
    client.wait_closed(timeout_ns=20_000)


def test_another_linuxs_request_with_unequal_depths():
    request, *_ = captured("roce2_v4_rxe_cm_send")
    stand = Stand("model", request, None)
    listener = cm.listen(stand.node, RPING_PORT, dmac=stand.dmac)
    stand.wire.send(request)
    assert listener.accept(stand.side.qp).peer == ("192.170.1.2", 0xAB40)
    attr = stand.side.qp.query()
    assert (attr.max_dest_rd_atomic, attr.max_rd_atomic, attr.path_mtu, attr.timeout) == (16, 1, 1024, 17)


def test_a_real_request_on_infiniband_is_refused_for_its_service_and_else_accepted():
    packets = captured("ib_wireshark_sample", Link.INFINIBAND)
    request, reply, _, first = packets[6:10]
    tb = Testbed("model", "ib10")
    node = tb.add_node(guid=fields(request)["remote_gid"] % (1 << 64))
    wire, side = tb.open_wire(node), Side(node, qp_num=fields(reply)["qpn"])
    listener = cm.listen(node, PORT)
    wire.send(request)
    rejection = decode(wire.recv().data, Link.INFINIBAND)
    assert (name(rejection), fields(rejection)["reason"]) == ("REJ", cm.Reason.INVALID_SERVICE_ID)
    wire.send(edit(service_id=0x1060000 + PORT, private_data=0x0040 << 90 * 8)(request))
    server = listener.accept(side.qp, rq_psn=fields(reply)["psn"], max_rd_atomic=0, rnr_retry=0)
    ours = decode(wire.recv().data, Link.INFINIBAND)
    assert (ours.lrh.slid, ours.lrh.dlid) == (reply.lrh.slid, reply.lrh.dlid)
    assert differences(ours, reply) == {
        "local_id",
        "ack_delay",
        "flow_control",
        "srq",
        "guid",
        "private_data",
    }
    side.qp.post_recv(verbs.RecvWR([side.mr.sge()]))
    wire.send(first)
    server.wait()
    assert side.cq.wait()[0].byte_len == len(first.payload)
