"""Unreliable Datagram: address handles, keys, the GRH area and QP1."""

from verbena.models.spec import registers, rings
from verbena.models.spec.codes import Cause, QpState, WcOpcode, WcStatus, WrOpcode
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.sim import verbs
from verbena.sim.verbs.addresses import gid_number, mac_number
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.frames import drops, in_transit
from verbena.testbench.hca.cases.services import (
    GRH,
    IPV4,
    IPV6,
    OK,
    SOLICITED,
    UD,
    UNTAGGED,
    completes,
    datagram,
    feed,
    forge,
    is_in_sqe,
    is_unharmed,
    placed,
    scatter,
    speaking,
    spread,
    unanswered,
    ways,
)
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    admit,
    counting,
    events,
    has_failed,
    row,
)
from verbena.testbench.hca.ends import PSNS, QKEY

QP1_QKEY = 0x80010000
OWN_QKEY = 1 << 31


def ud(rig, **attrs):
    return rig.raw(qp_type=UD, **attrs)


def delivers(peer, packet, at=0):
    """A datagram fills a new receive, exactly."""
    length = GRH + len(packet.payload)
    peer.end.receive(length, at)
    feed(peer, [packet])
    (wc,) = peer.end.succeed()
    assert (wc.opcode, wc.byte_len) == (WcOpcode.RECV, length)
    assert (wc.src_qp, wc.framing) == (packet.deth.src_qp, packet.framing)
    assert wc.imm_data == (packet.immdt.imm if "immdt" in packet else None)
    peer.end.holds(*placed(packet, at))


@case
def a_datagram_carries_its_destination_its_source_and_the_next_psn(rig):
    admit(rig.a, 0x8765)
    end, peer = ud(rig, psn=PSNS - 1, pkey=0x8765, timeout=1, retry_cnt=0)
    end.send(5, remote_qpn=0xFEDCBA, remote_qkey=0x7EADBEEF)
    end.send(0, remote_qpn=2, imm_data=0x11223344, send_flags=SOLICITED)
    plain, marked = peer.hears(f"UD_SEND_ONLY {PSNS - 1}", "UD_SEND_ONLY_IMM 0")
    assert [wc.opcode for wc in end.succeed(2)] == [WcOpcode.SEND] * 2
    assert (plain.bth.dest_qp, plain.deth.qkey, plain.bth.se) == (0xFEDCBA, 0x7EADBEEF, 0)
    assert (marked.bth.dest_qp, marked.deth.qkey, marked.bth.se) == (2, QKEY, 1)
    assert (plain.payload, marked.payload, marked.immdt.imm) == (bytes(end.data[:5]), b"", 0x11223344)
    for packet in (plain, marked):
        assert (packet.deth.src_qp, packet.bth.pkey, packet.bth.ack_req) == (end.qp.qp_num, 0x8765, 0)
        assert not [name for name in packet.fields() if name.endswith("_reserved")]
    rig.tb.run(40_000)
    peer.hears_nothing()
    is_unharmed(end)


@case
def a_q_key_with_its_top_bit_set_stands_for_the_qps_own(rig):
    end, peer = ud(rig, qkey=0x80005555)
    asked = (0, OWN_QKEY - 1, OWN_QKEY, 0xFFFFFFFF)
    end.qp.post_send([end.wr(WrOpcode.SEND, 0, remote_qkey=qkey) for qkey in asked])
    assert [peer.recv().deth.qkey for _ in asked] == [0, OWN_QKEY - 1, 0x80005555, 0x80005555]
    end.qp.modify(QpState.RTS, qkey=6)
    end.send(0, remote_qkey=OWN_QKEY)
    assert peer.recv().deth.qkey == 6


@case(cocotb=["roce100"], infiniband=False)
def each_datagram_of_a_burst_takes_the_path_of_its_own_handle(rig):
    end, peer = ud(rig)
    paths = [
        verbs.AHAttr(
            dgid=f"10.9.{n}.1",
            dmac=f"02:11:22:33:44:0{n}",
            traffic_class=4 * n,
            hop_limit=n,
            udp_sport=999 + n,
        )
        for n in range(1, 6)
    ]
    handles = [verbs.AH(end.pd, path) for path in paths]
    order = [rig.random.randrange(len(paths)) for _ in range(24)]
    end.qp.post_send([end.wr(WrOpcode.SEND, 9 * n, ah=handles[n], remote_qpn=50 + n) for n in order])
    for psn, n in enumerate(order):
        (packet,) = peer.hears(f"UD_SEND_ONLY {psn}")
        ip, path = packet.ipv4, paths[n]
        assert (packet.eth.dst, ip.dst) == (mac_number(path.dmac), gid_number(path.dgid) & 0xFFFFFFFF)
        assert (ip.dscp << 2, ip.ttl, packet.udp.sport) == (
            path.traffic_class,
            path.hop_limit,
            path.udp_sport,
        )
        assert (packet.bth.dest_qp, packet.payload) == (50 + n, bytes(end.data[: 9 * n]))
    end.succeed(len(order))


@case
def a_handle_that_is_not_valid_or_of_another_pd_fails_its_send(rig):
    def foreign(end, path):
        return verbs.AH(verbs.PD(rig.a), path).handle

    def destroyed(end, path):
        with verbs.AH(end.pd, path) as handle:
            return handle.handle

    def never_made(end, path):
        return rig.params.handles - 1

    def beyond_the_table(end, path):
        return verbs.AH(end.pd, path).handle + rig.params.handles

    for make in (foreign, destroyed, never_made, beyond_the_table):
        end, peer = ud(rig)
        destination = rings.DESTINATION.encode(qpn=peer.QPN, handle=make(end, peer.path))
        with row(make.__name__), counting(rig.a, sent_pkts=1, req_cqe_error=1):
            end.send(4, wr_id=1)
            forge(end, length=4, wr_id=2, remote_address=destination)
            forge(end, wr_id=3, remote_address=destination)
            peer.hears_only("UD_SEND_ONLY 0")
            completes(end, (1, OK), (2, WcStatus.LOC_QP_OP_ERR), (3, FLUSHED))
            is_in_sqe(end)


@case(infiniband=False)
def a_handle_that_is_set_again_leads_the_new_way_at_once(rig):
    end, peer = ud(rig)
    handle = verbs.AH(end.pd, peer.path)
    for hops in (7, 8):
        path = {"dest_mac": mac_number(peer.MAC), "dest_gid": hops, "hop_limit": hops}
        rig.a.driver.command(
            registers.Command.SET_HANDLE,
            registers.HANDLE,
            handle=handle.handle,
            pd=end.pd.handle,
            valid=1,
            **path,
        )
        end.send(0, ah=handle)
        ip = peer.recv().ipv4
        assert (ip.dst, ip.ttl) == (hops, hops)


@case
def a_datagram_may_be_as_long_as_the_mtu_and_no_longer_either_way(rig):
    for mtu in MTU_BYTES.values():
        end, peer = ud(rig, path_mtu=mtu)
        with row(mtu), counting(rig.a, rx_unreliable_drop=1, rx_send_requests=2, sent_pkts=1):
            delivers(peer, datagram(peer, rig.noise(mtu), imm=mtu))
            end.receive(wr_id=1)
            unanswered(peer, [datagram(peer, rig.noise(mtu + 1)), empty := datagram(peer)])
            assert completes(end, (1, OK))[0].byte_len == GRH
            end.holds(*placed(empty))

            end.send(mtu, wr_id=2)
            end.send(mtu + 1, wr_id=3)
            assert peer.hears_only("UD_SEND_ONLY 0")[0].payload == bytes(end.data[:mtu])
            completes(end, (2, OK), (3, WcStatus.LOC_LEN_ERR))


@case(cocotb=NARROW)
def the_grh_area_holds_the_network_header_as_it_arrived_in_every_framing(rig):
    end, peer = ud(rig)
    for number, way in enumerate(ways(rig)):
        with speaking(way, rig.a) as index:
            peer.use_gid(index)
            packet = datagram(peer, rig.noise(11 * number), src_qp=0x800001 << number & 0xFFFFFF)
            hops = {name: 3 for name in packet.fields() if name.endswith(("ttl", "hop_limit"))}
            delivers(peer, in_transit(packet, **hops), at=201 * number)
    is_unharmed(end)


@case
def the_grh_area_may_lie_across_the_entries_of_a_list(rig):
    end, peer = ud(rig)
    for way in ways(rig, (IPV4, IPV6)):
        with speaking(way, rig.a) as index:
            peer.use_gid(index)
            for lengths in (
                (40, 60),
                (20, 20, 60),
                (19, 2, 18, 61),
                (1, 0, 40, 59),
                (0, 39, 1, 60),
                (21, 78, 1),
                (5, 5, 5, 85),
            ):
                spans = [(1001 - 200 * number, length) for number, length in enumerate(lengths)]
                packet = datagram(peer, rig.noise(60))
                scatter(end, spans)
                feed(peer, [packet])
                with row(lengths):
                    assert end.succeed()[0].byte_len == 100
                    end.holds(*spread(spans, *placed(packet)))


@case
def a_datagram_that_overruns_fails_its_receive_and_not_the_qp(rig):
    end, peer = ud(rig)
    for way in ways(rig, UNTAGGED):
        with speaking(way, rig.a) as index:
            peer.use_gid(index)
            for room, length in ((0, 0), (GRH - 1, 0), (GRH - 1, 8), (GRH, 1), (GRH + 99, 100)):
                packet = datagram(peer, rig.noise(length))
                end.receive(room, wr_id=1)
                with row((room, length)), counting(rig.a, resp_cqe_error=1, rx_unreliable_drop=0):
                    feed(peer, [packet])
                    completes(end, (1, WcStatus.LOC_LEN_ERR))
                    end.holds(*placed(packet)[: room >= GRH])
            delivers(peer, datagram(peer, b"fits"), at=500)
    is_unharmed(end)


@case
def a_refused_buffer_fails_a_ud_qp_once_the_grh_area_has_moved(rig):
    end, peer = ud(rig)
    refused = verbs.SGE(end.mr.addr + 100, 100, end.mr.lkey ^ 1 << 31)
    end.qp.post_recv(verbs.RecvWR([end.mr.sge(0, GRH), refused], wr_id=1))
    end.receive(wr_id=2)
    unanswered(peer, [packet := datagram(peer, b"data")])
    completes(end, (1, WcStatus.LOC_PROT_ERR), (2, FLUSHED))
    has_failed(rig, end, Cause.REMOTE_OPERATION)
    end.holds(placed(packet)[0])


@case
def ud_takes_any_psn_from_anyone_and_answers_nobody(rig):
    end, peer = ud(rig, state=QpState.RTR)
    packets = [
        datagram(peer, rig.noise(number), psn, src_qp=number, ack_req=1, **peer.posing(number))
        for number, psn in enumerate([5, 5, 4, PSNS - 1, 1 << 23, 0] * 5)
    ]
    for number in range(len(packets)):
        end.receive(100, 100 * number)
    with counting(rig.a, rx_send_requests=len(packets), duplicate_request=0, out_of_sequence=0):
        unanswered(peer, packets)
    assert [wc.src_qp for wc in end.succeed(len(packets))] == list(range(len(packets)))
    end.holds(*(change for number, packet in enumerate(packets) for change in placed(packet, 100 * number)))
    assert not events(rig.a)


@case
def a_datagram_that_finds_no_receive_is_dropped(rig):
    end, peer = ud(rig)
    with counting(rig.a, out_of_buffer=3, rx_send_requests=0, rx_unreliable_drop=0):
        unanswered(peer, [datagram(peer, b"lost"), datagram(peer), datagram(peer, imm=1)])
    delivers(peer, datagram(peer, b"kept"))
    is_unharmed(end)


@case
def a_datagram_needs_the_qps_opcodes_p_key_and_q_key_in_that_order(rig):
    admit(rig.a, 0x8123, 0x8124)
    end, peer = ud(rig, pkey=0x0123, path_mtu=MTU)
    end.receive(wr_id=1)
    good = datagram(peer, b"data", pkey=0x8123)
    wrong = [QKEY ^ 1, QKEY ^ 1 << 16, QKEY | OWN_QKEY, OWN_QKEY, 0]
    drops(rig, peer, "rx_qkey_error", [good.replace(qkey=qkey) for qkey in wrong])
    drops(rig, peer, "rx_qkey_error", [good.replace(qkey=0, payload=bytes(MTU + 1))])
    drops(rig, peer, "rx_pkey_error", [good.replace(pkey=pkey, qkey=0) for pkey in (0x0123, 0x8124, 0xFFFF)])
    others = [peer.packet(code, 0, payload=bytes(32)) for code in (0x04, 0x11, 0x24, 0x60, 0x63, 0x66, 0x6A)]
    drops(rig, peer, "rx_bad_header", [*others, good.replace(tver=1, pkey=0)])
    end.qp.modify(QpState.RTS, qkey=OWN_QKEY + 7)
    drops(rig, peer, "rx_qkey_error", [good])
    feed(peer, [good.replace(qkey=OWN_QKEY + 7)])
    completes(end, (1, OK))


@case
def qp1_is_a_ud_qp_like_any_other(rig):
    end, peer = ud(rig, qp_num=1, qkey=QP1_QKEY)
    mad = datagram(peer, rig.noise(256), src_qp=1)
    drops(rig, peer, "rx_unknown_qp", [mad.replace(dest_qp=1 + rig.params.qps)])
    drops(rig, peer, "rx_malformed" if rig.params.infiniband else "rx_unknown_qp", [mad.replace(dest_qp=0)])
    drops(rig, peer, "rx_qkey_error", [mad.replace(qkey=QKEY)])
    delivers(peer, mad)
    end.send(256, GRH, remote_qpn=1, remote_qkey=QP1_QKEY)
    (echo,) = peer.hears("UD_SEND_ONLY 0")
    assert (echo.bth.dest_qp, echo.deth.src_qp, echo.deth.qkey, echo.payload) == (1, 1, QP1_QKEY, mad.payload)
    end.succeed()


@case
def a_solicited_datagram_wakes_a_cq_that_others_do_not(rig):
    end, peer = ud(rig)
    end.cq.req_notify(solicited_only=True)
    delivers(peer, datagram(peer, b"plain"))
    assert rig.a.get_cq_event() is None
    delivers(peer, datagram(peer, b"solicited", se=1))
    rig.tb.run_until(lambda: rig.a.irq)
    assert rig.a.get_cq_event() is end.cq
