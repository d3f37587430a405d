import pytest

from verbena.models.spec.mad import (
    FULL_MEMBER,
    MC_MEMBER_RECORD,
    PATH_RECORD,
    RATE_CODES,
    Attribute,
    Method,
    MgmtClass,
    Selector,
    Status,
    components,
)
from verbena.models.wire import decode
from verbena.sim import Testbed, WaitError
from verbena.sim.subnet import Mad
from verbena.sim.subnet.manager import PathRecord, SubnetManager, join_group, leave_group, query_path
from verbena.sim.verbs.addresses import gid_number
from verbena.testbench.models.wire.outside import read, sample, tshark
from verbena.testbench.sim.subnet.manager.fabrics import TWINS, Net, ask, mad_in
from verbena.testbench.sim.subnet.manager.graphs import ring

GROUP = "ff12::1"


def managed(shape=TWINS, engine="model", switch=None, **settings):
    net = Net(*shape, engine, **switch or {})
    net.manager = SubnetManager(net.hosts[0], **settings)
    net.manager.wait_until_up()
    return net


def request(host, method, record, **fields):
    attribute, mask = Attribute[record.name], components(record, *fields)
    mad = Mad.of(MgmtClass.ADMINISTRATION, method, attribute, record.pack(**fields), components=mask)
    return ask(host, mad, host.firmware.sm)


def table(answer):
    assert answer.status == Status.OK
    size, length = 8 * answer.attribute_offset, (answer.rmpp & 0xFFFFFFFF) - 20
    return [PATH_RECORD.unpack(answer.data[start:]) for start in range(0, length, size)]


def test_a_path_has_the_rate_of_its_slowest_link():
    tb = Testbed("model", "ib100")
    near, far = tb.add_switch(), tb.add_switch()
    a, b, c = (tb.add_node() for _ in range(3))
    for host, port in (a, near.port(1)), (b, near.port(2)), (c, far.port(1)):
        tb.connect(host, port)
    tb.connect(near.port(3), far.port(2), rate="QDR")
    SubnetManager(a, mtu=2048).wait_until_up()
    assert query_path(a, dgid=b.gid) == PathRecord(a.gid, b.gid, a.lid, b.lid, 0, 0xFFFF, 2048, 100)
    assert query_path(c, dlid=b.lid, sl=3) == PathRecord(c.gid, b.gid, c.lid, b.lid, 3, 0xFFFF, 2048, 40)
    assert [query_path(b, dlid=lid).gbps for lid in (b.lid, near.firmware.lid, far.firmware.lid)] == [
        100,
        100,
        40,
    ]


def test_the_query_and_its_answer_are_those_of_a_real_subnet():
    frames = read(sample("ib_wireshark_sample"))
    real = [decode(frame.data, frame.link) for frame in frames[31:33]]
    tb = Testbed("model", "ib10")
    switch = tb.add_switch()
    hosts = [tb.add_node(guid=guid) for guid in (None, 0x0002C9020024F636, 0x0002C90300001895)]
    for host, lid, port in zip(hosts, (1, 4, 2), switch.ports, strict=False):
        host.set_lid(lid)
        tb.connect(host, port)
    SubnetManager(hosts[0], mtu=2048).wait_until_up()
    tap = hosts[1].wire.tap()
    query_path(hosts[1], dgid=hosts[2].gid)

    def essence(packet):
        return packet.lrh, packet.deth, mad_in(packet).replace(tid=0).raw.hex()

    assert list(map(essence, tap.packets)) == list(map(essence, real))


def test_tshark_decodes_the_requests_and_the_answers(tmp_path):
    net = managed(lmc=1)
    host, target = net.hosts[1:3]
    tap = host.wire.tap(tmp_path / "sa.pcap")
    query_path(host, dgid=target.gid)
    request(host, Method.GET_TABLE, PATH_RECORD, slid=host.lid, dlid=target.lid + 1)
    join_group(host, GROUP, qkey=0x1234, sl=1)
    leave_group(host, GROUP)
    tap.close()
    names = "pathrecord.dlid", "rmpp.payloadlength", *(f"mcmemberrecord.{n}" for n in ("mlid", "q_key", "sl"))
    rows = tshark(tmp_path / "sa.pcap", "_ws.col.Info", *(f"infiniband.{name}" for name in names))
    calls = [list(row.values()) for row in rows if "SubnAdm" in row["_ws.col.Info"]]
    assert [(info.split()[-1], *(int(text, 0) for text in fields if text)) for info, *fields in calls] == [
        ("SubnAdmGet(PathRecord)", 0),
        ("SubnAdmGetResp(PathRecord)", target.lid),
        ("SubnAdmGetTable(PathRecord)", target.lid + 1),
        ("SubnAdmGetTableResp(PathRecord)", target.lid + 1, 84),
        ("SubnAdmSet(MCMemberRecord)", 0, 0x1234, 1),
        ("SubnAdmGetResp(MCMemberRecord)", 0xC000, 0x1234, 1),
        ("SubnAdmDelete(MCMemberRecord)", 0, 0, 0),
        ("SubnAdmDeleteResp(MCMemberRecord)", 0xC000, 0x1234, 1),
    ]


def test_a_table_has_a_path_for_each_lid_if_they_fit():
    net = managed(lmc=2)
    a, b = net.hosts[1:3]
    ends = {"sgid": gid_number(a.gid), "dgid": gid_number(b.gid)}
    paths = table(request(a, Method.GET_TABLE, PATH_RECORD, paths=3, **ends))
    assert [(path["slid"], path["dlid"]) for path in paths] == [(a.lid + n, b.lid + n) for n in range(3)]
    assert request(a, Method.GET_TABLE, PATH_RECORD, **ends).status == Status.NO_RESOURCES
    assert table(request(a, Method.GET_TABLE, PATH_RECORD, slid=a.lid, dlid=99)) == []


def test_selectors_choose_the_mtu_and_the_rate():
    net = managed(([], [2]), mtu=2048)
    a, b = net.hosts

    def granted(name, selector, code):
        fields = {name: code, f"{name}_selector": selector}
        answer = request(b, Method.GET, PATH_RECORD, slid=b.lid, dlid=a.lid, **fields)
        return None if answer.status == Status.NO_RECORDS else PATH_RECORD.unpack(answer.data)[name]

    assert [granted("mtu", selector, 3) for selector in Selector] == [4, 2, 3, 4]
    assert [granted("mtu", selector, 5) for selector in Selector] == [None, 4, None, 4]
    # The codes of rates are not in order.
    slow, middle, own = (RATE_CODES[gbps] for gbps in (2.5, 5, 10))
    assert [granted("rate", selector, middle) for selector in Selector] == [own, slow, middle, own]
    assert granted("rate", Selector.EXACTLY, 63) is None


def test_bad_requests_get_a_status():
    net = managed(([], [2]))
    a, b = net.hosts
    join = {"mgid": gid_number(GROUP), "port_gid": gid_number(b.gid), "join_state": FULL_MEMBER}
    for method, record, fields, status in (
        (Method.GET, PATH_RECORD, {"dlid": a.lid}, Status.TOO_FEW_COMPONENTS),
        (Method.GET, PATH_RECORD, {"slid": b.lid}, Status.TOO_MANY_RECORDS),
        (Method.SET, PATH_RECORD, {}, Status.BAD_ATTRIBUTE),
        (Method.SET, MC_MEMBER_RECORD, {}, Status.TOO_FEW_COMPONENTS),
        (Method.SET, MC_MEMBER_RECORD, join, Status.TOO_FEW_COMPONENTS),
        (Method.SET, MC_MEMBER_RECORD, join | {"mgid": 1}, Status.INVALID_GID),
        (Method.SET, MC_MEMBER_RECORD, join | {"port_gid": gid_number(a.gid)}, Status.INVALID_GID),
        (Method.SET, MC_MEMBER_RECORD, join | {"join_state": 0}, Status.INVALID_REQUEST),
        (Method.DELETE, MC_MEMBER_RECORD, join, Status.INVALID_REQUEST),
    ):
        assert request(b, method, record, **fields).status == status
    old = Mad.of(MgmtClass.ADMINISTRATION, Method.GET, Attribute.PATH_RECORD).replace(class_version=1)
    assert ask(b, old, b.firmware.sm).status == Status.BAD_VERSION


def test_the_calls_name_what_is_wrong():
    net = managed(([], [2]))
    a, b = net.hosts
    join_group(a, GROUP, qkey=1)
    for call, message in (
        (lambda: query_path(b), "either dlid or dgid"),
        (lambda: query_path(b, dlid=99), "refused node1 a path to LID 99: it knows of no such path"),
        (lambda: query_path(net.tb.add_node(), dlid=1), "no subnet manager has set up node2"),
        (lambda: query_path(net.switches[0], dlid=1), "switch0 is not a node on InfiniBand"),
        (lambda: join_group(b, "fe80::1"), "not a multicast GID"),
        (lambda: join_group(b, GROUP, qkey=2), "the group has another qkey"),
        (lambda: join_group(b, "ff12::2", send_only=True), "a sender has no group to join"),
        (lambda: leave_group(b, GROUP), "node1 has not joined ff12::1"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    net.manager.kill()
    with pytest.raises(WaitError, match="no manager is master"):
        query_path(b, dlid=a.lid)


def test_a_query_on_a_vl_without_weight_is_not_blamed_on_the_manager_alone():
    a, b = Net([], [2]).hosts
    SubnetManager(a, low=[(1, 1)]).wait_until_up()
    with pytest.raises(WaitError, match=r"SL 0 does not reach it.*no weight"):
        query_path(b, dlid=a.lid)


@pytest.mark.parametrize("engine", ["model", "rtl"])
def test_a_groups_packets_reach_its_members_and_no_others(engine):
    net = managed(TWINS, engine)
    a, b, c, d = net.hosts
    with net.tb:
        (group,) = {join_group(host, GROUP) for host in (b, c, d)}
        join_group(a, GROUP, send_only=True)
        assert net.hearers(a, group) == [b, c, d]
        leave_group(c, GROUP)
        assert net.hearers(b, group) == [d]


def test_a_tree_has_no_loop_and_grows_round_a_dead_link():
    net = managed(ring(4))
    (group,) = {join_group(host, GROUP) for host in net.hosts}
    for wire in net.trunks:
        wire.cut()
        net.manager.wait_until_up()
        assert net.hearers(net.hosts[0], group) == net.hosts[1:]
        wire.mend()
        net.manager.wait_until_up()
        assert net.hearers(net.hosts[3], group) == net.hosts[:3]


def test_groups_fill_the_tables_and_are_freed_by_their_last_member():
    net = managed(([], [16]), switch={"ports": 16, "groups": 64})
    first, last = net.hosts[0], net.hosts[15]
    groups = [join_group(last, f"ff12::{n:x}") for n in range(64)]
    assert net.hearers(first, groups[40]) == [last]
    with pytest.raises(ValueError, match="multicast tables are full"):
        join_group(first, "ff12::100")
    leave_group(last, groups[40].mgid)
    assert net.hearers(first, groups[40]) == []
    assert join_group(first, "ff12::100").mlid == groups[40].mlid


def test_a_leave_whose_answer_is_lost_still_succeeds():
    net = managed(([], [2]))
    host = net.hosts[1]
    join_group(host, GROUP)
    rule = host.wire.drop(lambda packet: mad_in(packet).method == Method.DELETE_RESPONSE)
    leave_group(host, GROUP)
    assert rule.hits == 1
