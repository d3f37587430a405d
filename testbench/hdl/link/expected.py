"""What the wire library says that the parser and the checkers must find."""

from verbena.hdl.link.framing import INFINIBAND
from verbena.hdl.link.parser import SUMMARY
from verbena.models.spec.headers import Framing
from verbena.models.wire import Link, inspect

_RENAMED = {
    "eth": {"dst": "dst_mac"},
    "ipv4": {"src": "src_ipv4", "dst": "dst_ipv4"},
    "ipv6": {"src": "sgid", "dst": "dgid"},
}


def link_of(framing):
    return Link.INFINIBAND if framing in INFINIBAND else Link.ETHERNET


def summary(packet):
    """The fields of the parser's summary that mean something for `packet`."""
    fields = {
        "rdma": 1,
        "malformed": 0,
        "framing": Framing(packet.framing),
        "vlan": "vlan" in packet,
        "payload_offset": sum(header.record.size for header in packet.headers.values()),
        "payload_length": len(packet.payload),
    }
    for key, header in packet.headers.items():
        for name, value in header.record.decode(header.word).items():
            fields[_RENAMED.get(key, {}).get(name, name)] = value
    if "grh" in packet:
        fields["dscp"], fields["ecn"] = divmod(packet.grh.tclass, 4)
    return {name: value for name, value in fields.items() if name in SUMMARY.members}


def check_finding(finding, frame, link):
    """Holds an inspector's finding to the wire library's, and returns the verdict."""
    model = inspect(frame, link)
    context = f"for {len(frame)} bytes: {frame[:128].hex()} {model.reason}"
    framing = model.packet and model.packet.framing
    found = finding.verdict, finding.framing, finding.icrc_ok, finding.vcrc_ok
    assert found == (model.verdict, framing, model.icrc_ok, model.vcrc_ok), context
    if framing is not None:
        for name, value in summary(model.packet).items():
            assert finding.field(name) == value, f"{name} {context}"
    return model.verdict
