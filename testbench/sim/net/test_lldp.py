"""LLDP frames, against Wireshark's reading of them."""

import random
from dataclasses import replace

import pytest

from verbena.sim.dcb import Classes, dcbx
from verbena.sim.net import lldp
from verbena.testbench.models.wire.outside import read, sample, wireshark
from verbena.testbench.sim.pcap.command import write

MAC = "02:00:00:00:00:07"
BARE = lldp.Advertisement(mac=MAC, chassis="02:00:00:00:00:01", port=MAC, ttl_s=120)
CLASSES = Classes((3, 7), lanes={3: 1, 7: 2}, dscp={10: 3}, weights={0: 30}, strict=[2]).fitted(3)
FULL = dcbx.advertised(replace(BARE, name="läuft"), CLASSES, 3, willing=False)
FRAME = lldp.encode(FULL)


def in_wireshark_terms(said):
    """The values of each of its fields, in the order of the TLVs."""
    tables, pfc, entries = list(filter(None, (said.ets, said.recommended))), said.pfc, said.applications or ()
    fields = {
        "eth.src": [said.mac],
        "lldp.chassis.id.mac": [said.chassis],
        "lldp.time_to_live": [said.ttl_s],
        "lldp.dcbx.ieee.willing": [int(each.willing) for each in (said.ets, pfc) if each],
        "lldp.dcbx.ieee.ets.maxtcs": [said.ets.most_classes % 8] if said.ets else [],
        "lldp.dcbx.ieee.pfc.numtcs": [pfc.capability] if pfc else [],
        "lldp.dcbx.ieee.app.prio": [each.priority for each in entries],
        "lldp.dcbx.iee.app.sf": [each.selector for each in entries],
        "lldp.dcbx.feature.app.proto": [each.protocol for each in entries],
        "_ws.malformed": [],
    }
    for n in range(8):
        fields[f"lldp.dcbx.feature.pfc.prio{n}"] = [int(n in pfc.lossless)] if pfc else []
        fields[f"lldp.dcbx.feature.pg.pgid_prio{n}"] = [each.classes[n] for each in tables]
        fields[f"lldp.dcbx.feature.pg.per{n}"] = [each.percentages[n] for each in tables]
        fields[f"lldp.dcbx.ieee.ets.tsa{n}"] = [each.algorithms[n] for each in tables]
    return fields


def decoded_by_wireshark(path):
    def value(text):
        return text if ":" in text else int({"True": "1", "False": "0"}.get(text, text), 0)

    names = list(in_wireshark_terms(BARE))
    options = [option for name in names for option in ("-e", name)]
    lines = wireshark("tshark", "-n", "-r", path, "-Y", "lldp", "-T", "fields", *options).splitlines()
    return [
        {
            name: [value(each) for each in cell.split(",") if each]
            for name, cell in zip(names, cells, strict=True)
        }
        for cells in (line.split("\t") for line in lines)
    ]


def test_real_frames_are_read_as_wireshark_reads_them(tmp_path):
    names = ("dcbx_ets", "dcbx_pfc", "dcbx_qcn", "dcbx_app_priority")
    frames = [frame.data for name in names for frame in read(sample(name))]
    ours = [lldp.parse(frame) for frame in frames if lldp.is_lldp(frame)]
    assert [malformed for _, malformed in ours] == [0] * 44
    assert [in_wireshark_terms(said) for said, _ in ours] == decoded_by_wireshark(
        write(tmp_path / "a.pcap", frames)
    )
    assert (ours[-1][0].name, ours[-1][0].port) == ("leaf0b", "leaf0b-eth10")


def test_wireshark_reads_ours(tmp_path):
    said = [
        FULL,
        dcbx.advertised(BARE, Classes(by_pcp=True).fitted(8), 8, willing=True),
        replace(BARE, ttl_s=0),
    ]
    frames = list(map(lldp.encode, said))
    assert list(map(lldp.parse, frames)) == [(each, 0) for each in said]
    assert decoded_by_wireshark(write(tmp_path / "a.pcap", frames)) == list(map(in_wireshark_terms, said))


def test_a_long_name_is_cut_between_characters():
    assert lldp.parse(lldp.encode(replace(BARE, name="ä" * 300)))[0].name == "ä" * 127


@pytest.mark.parametrize(
    ("tlv", "malformed"),
    [
        ("fe05 0080c20b 08", 1),  # PFC without its priorities
        ("fe18 0080c209" + "00" * 20, 1),
        ("fe19 0080c20a 00 00000000 6300000000000000 0200000000000000", 1),  # 99 %
        ("fe19 0080c20a 00 00000000 0000000000000000 0200000000000000", 1),
        ("fe07 0080c20c 00 6500", 1),
        ("fe04 0080c20c", 1),
        ("fe03 0080c2", 1),
        ("fe06 001b210b 08ff", 0),  # another organisation's
        ("fe06 0080c263 08ff", 0),
        ("2002 ffff", 0),
    ],
)
def test_an_odd_tlv_is_left_out_and_the_rest_are_read(tlv, malformed):
    start = len(lldp.encode(BARE)) - 2
    assert lldp.parse(FRAME[:start] + bytes.fromhex(tlv) + FRAME[start:]) == (FULL, malformed)


def test_a_repeated_or_cut_tlv_is_malformed_and_a_repeated_ttl_spoils_the_frame():
    assert lldp.parse(FRAME[:-2] + bytes.fromhex("fe06 0080c20b 08ff")) == (FULL, 1)
    assert lldp.parse(FRAME[:-3]) == (replace(FULL, applications=None), 1)
    assert lldp.parse(FRAME[:-2] + bytes.fromhex("0602 0001")) == (None, 0)


def test_whatever_a_damaged_frame_says_can_be_taken():
    choose, read_whole = random.Random(1), 0
    for _ in range(600):
        frame = bytearray(FRAME[: choose.choice([len(FRAME), choose.randrange(14, len(FRAME))])])
        for _ in range(3):
            frame[choose.randrange(min(len(frame), 130))] = choose.randrange(256)
        if said := lldp.parse(bytes(frame))[0]:
            lanes = choose.randrange(1, 9)
            classes = dcbx.taken(Classes(), "ff:00:00:00:00:00", said, lanes).fitted(lanes)
            assert all("merged" in each for each in dcbx.mismatches(classes, said, lanes))
            assert lldp.parse(lldp.encode(dcbx.advertised(BARE, classes, lanes, willing=False)))[1] == 0
            read_whole += 1
    assert read_whole > 300
