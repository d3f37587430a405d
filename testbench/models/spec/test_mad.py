"""The tables of management datagrams, against Wireshark's and against real packets."""

import random

import pytest

from verbena.models.spec import mad, mad_subnet
from verbena.models.spec.mad import Attribute, Method, MgmtClass
from verbena.models.spec.mad_subnet import SmpAttribute
from verbena.models.spec.rates import LinkRate
from verbena.models.wire import CaptureWriter, Framing, Link, Packet, decode
from verbena.sim.subnet import Mad
from verbena.testbench.models.wire.outside import read, sample, tshark

# Wireshark's name for the record and then for each of its fields, with "-" where it gives no number.
WIRESHARK = {
    "NODE_INFO": "nodeinfo baseversion classversion nodetype numports systemimageguid nodeguid portguid "
    "partitioncap deviceid revision localportnum vendorid",
    "SWITCH_INFO": "switchinfo linearfdbcap randomfdbcap multicastfdbcap linearfdbtop defaultport "
    "defaultmulticastprimaryport defaultmulticastnotprimaryport lifetimevalue portstatechange "
    "optimizedsltovlmappingprogramming lidsperport partitionenforcementcap - enhancedportzero",
    "PORT_INFO": "portinfo m_key guid lid mastersmlid capabilitymask diagcode m_keyleaseperiod localportnum "
    "linkwidthenabled linkwidthsupported linkwidthactive linkspeedsupported portstate portphysicalstate "
    "linkdowndefaultstate m_keyprotectbits lmc linkspeedactive linkspeedenabled neighbormtu mastersmsl vlcap "
    "inittype vlhighlimit vlarbitrationhighcap vlarbitrationlowcap inittypereply mtucap vlstallcount hoqlife "
    "operationalvls - m_keyviolations p_keyviolations q_keyviolations guidcap clientreregister subnettimeout "
    "resptimevalue localphyerrors overrunerrors maxcredithint - - - linkroundtriplatency",
    "SM_INFO": "sminfo guid sm_key actcount priority smstate",
    "NOTICE": "notice isgeneric type producertypevendorid trapnumberdeviceid issuerlid "
    "noticetoggle noticecount",
    "PATH_RECORD": "pathrecord - - - - dlid slid rawtraffic - flowlabel hoplimit tclass reversible numbpath "
    "p_key - sl mtuselector mtu rateselector rate packetlifetimeselector packetlifetime preference",
    "MC_MEMBER_RECORD": "mcmemberrecord - - q_key mlid mtuselector mtu tclass p_key rateselector rate "
    "packetlifetimeselector packetlifetime sl flowlabel hoplimit scope joinstate proxyjoin",
    "PORT_COUNTERS": "portcounters portselect counterselect symbolerrorcounter linkerrorrecoverycounter "
    "linkdownedcounter portrcverrors portrcvremotephysicalerrors portrcvswitchrelayerrors portxmitdiscards "
    "portxmitconstrainterrors portrcvconstrainterrors - locallinkintegrityerrors "
    "excessivebufferoverrunerrors vl15dropped portxmitdata portrcvdata portxmitpkts portrcvpkts",
}


def random_attribute(name, choose):
    """A record's fields, and a packet that carries them."""
    if name in SmpAttribute.__members__:
        record, kind, attribute = getattr(mad_subnet, name), MgmtClass.SUBNET, SmpAttribute[name]
    else:
        kind = MgmtClass.ADMINISTRATION if "RECORD" in name else MgmtClass.PERFORMANCE
        record, attribute = getattr(mad, name), Attribute[name]
    fields = record.unpack(choose.randbytes(record.size))
    payload = Mad.of(kind, Method.GET_RESPONSE, attribute, record.pack(**fields)).raw
    ends = {"vl": 15} if kind == MgmtClass.SUBNET else {"dest_qp": 1, "src_qp": 1}
    return fields, Packet.build(Framing.IB_LOCAL, 0x64, payload=payload, **ends)


def test_wireshark_reads_the_same_fields(tmp_path):
    choose, expected = random.Random(1), []
    with CaptureWriter(path := tmp_path / "mads.pcap", Link.INFINIBAND) as writer:
        for name in list(WIRESHARK) * 8:
            fields, packet = random_attribute(name, choose)
            writer.write(packet.encode(), 0)
            prefix, *labels = WIRESHARK[name].split()
            pairs = zip(labels, fields.values(), strict=False)
            expected.append({f"infiniband.{prefix}.{label}": value for label, value in pairs if label != "-"})
    for fields, seen in zip(expected, tshark(path, *set().union(*expected)), strict=True):
        assert {label: int(seen[label], 0) for label in fields} == fields


def test_a_real_path_query_is_understood():
    frames = read(sample("ib_wireshark_sample"))
    query, answer = (Mad(decode(frame.data, Link.INFINIBAND).payload) for frame in frames[31:33])
    assert (query.mgmt_class, query.attribute) == (MgmtClass.ADMINISTRATION, Attribute.PATH_RECORD)
    assert (answer.tid, answer.method) == (query.tid, query.answer().method)
    ends = mad.components(mad.PATH_RECORD, "dgid", "sgid")
    assert query.components & ends == ends
    path = mad.PATH_RECORD.unpack(answer.data)
    assert path["dgid"] >> 64 == path["sgid"] >> 64 == mad_subnet.DEFAULT_GID_PREFIX


@pytest.mark.parametrize(
    ("rate", "code"), [("1xSDR", 2), ("4xQDR", 7), ("4xFDR10", 7), ("4xFDR", 12), ("EDR", 16), ("12xXDR", 24)]
)
def test_rate_codes(rate, code):
    assert mad.rate_code(LinkRate.named(rate)) == code
