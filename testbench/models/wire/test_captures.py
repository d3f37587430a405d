import contextlib
import gzip
import random
import struct
import tracemalloc

import pytest

from verbena.models.spec.opcodes import Operation
from verbena.models.wire import CaptureError, CaptureReader, CaptureWriter, Framing, Link, decode
from verbena.testbench.models.wire import forms
from verbena.testbench.models.wire.crafted import FLOW_CONTROL, craft
from verbena.testbench.models.wire.outside import read

FRAMES = [craft(Framing.ROCE_V2_IPV4, Operation.SEND_ONLY, size).encode() for size in (0, 30, 200)]
PACKETS = [craft(Framing.IB_GLOBAL, Operation.SEND_ONLY, size).encode() for size in (0, 30, 200)]
ABSURD_RECORD = forms.pcap(FRAMES[:1]) + struct.pack("<4I", 0, 0, 0xFFFFFFF0, 0xFFFFFFF0)


@pytest.fixture
def save(tmp_path):
    def save(data):
        (tmp_path / "capture").write_bytes(data)
        return tmp_path / "capture"

    return save


@pytest.mark.parametrize("form", forms.ETHERNET | forms.IP)
def test_each_ethernet_form_gives_the_same_packets(save, form):
    frames = read(save((forms.ETHERNET | forms.IP)[form](FRAMES)))
    assert [(f.number, f.link, f.missing) for f in frames] == [(n, Link.ETHERNET, 0) for n in (1, 2, 3)]
    assert all(
        decode(got.data).encode().endswith(sent[12:]) for got, sent in zip(frames, FRAMES, strict=True)
    )


@pytest.mark.parametrize("form", forms.INFINIBAND)
def test_each_infiniband_form_gives_the_same_packets(save, form):
    frames = read(save(forms.INFINIBAND[form](PACKETS)))
    assert [(f.link, f.data, f.missing) for f in frames] == [(Link.INFINIBAND, data, 0) for data in PACKETS]


@pytest.mark.parametrize("name", ["a.pcap", "a.pcapng"])
@pytest.mark.parametrize("link", Link)
def test_what_is_written_reads_back(tmp_path, name, link):
    data = FRAMES if link is Link.ETHERNET else [*PACKETS[:2], FLOW_CONTROL.encode()]
    written = list(zip(data, (0, 999_999_999, 12_345_678_901), strict=True))
    with CaptureWriter(tmp_path / name, link) as writer:
        for frame, time_ns in written:
            writer.write(frame, time_ns)
        with pytest.raises(ValueError, match="65536 bytes"):
            writer.write(bytes(1 << 16))
    assert [(f.link, f.data, f.time_ns) for f in read(tmp_path / name)] == [(link, *pair) for pair in written]


@pytest.mark.parametrize("name", ["a.pcap", "a.pcapng"])
@pytest.mark.parametrize("link", Link)
def test_a_time_that_cannot_be_written_is_refused(tmp_path, name, link):
    end_ns = (1 << 32) * 10**9
    with CaptureWriter(tmp_path / name, link) as writer:
        for time_ns in (-1, end_ns):
            with pytest.raises(ValueError, match=f"a time of {time_ns} ns"):
                writer.write(PACKETS[0], time_ns)
        writer.write(PACKETS[0], end_ns - 1)
    assert [frame.time_ns for frame in read(tmp_path / name)] == [end_ns - 1]


def test_time_units(save):
    assert read(save(forms.pcap(FRAMES)))[1].time_ns == 1_000_005_000
    assert read(save(forms.pcap(FRAMES, magic=0xA1B23C4D)))[1].time_ns == 1_000_000_005
    options = struct.pack("<HHB3xHHq", 9, 1, 0x80 | 10, 14, 8, 100)
    (frame,) = read(save(forms.section(1, options=options) + forms.enhanced(FRAMES[0], ticks=512)))
    assert frame.time_ns == 100_500_000_000


@pytest.mark.parametrize(
    "data",
    [
        forms.pcap(FRAMES[2:], snap=101),
        forms.section(1, snap=101) + forms.simple(FRAMES[2], snap=101),
        forms.erf(2, FRAMES[2], snap=101),
        forms.pcap([forms.erf(2, FRAMES[2])], 197, snap=101 + 18),
    ],
    ids=["pcap", "simple", "erf", "erf_in_pcap"],
)
def test_a_snap_length_cut_is_told(save, data):
    (frame,) = read(save(data))
    assert (frame.data, frame.missing) == (FRAMES[2][:101], len(FRAMES[2]) - 101)


@pytest.mark.parametrize("form", ["pcap", "pcapng", "erf"])
def test_a_file_cut_anywhere_gives_its_whole_frames_and_a_warning(save, form):
    whole = forms.ETHERNET[form](FRAMES)
    for size in range(len(forms.ETHERNET[form](FRAMES[:2])) + 1, len(whole), 3):
        with CaptureReader(save(whole[:size])) as reader:
            assert len(list(reader)) == 2
        assert ["frame 3" in text and "cut short" in text for text in reader.warnings] == [True]


def test_a_cut_gzip_stream_gives_what_it_holds(save):
    frames = [craft(Framing.ROCE_V1, Operation.SEND_ONLY, 900 + n).encode() for n in range(20)]
    zipped = gzip.compress(forms.pcap(frames))
    for size, count in ((len(zipped) - 4, 20), (len(zipped) - 500, 19)):
        with CaptureReader(save(zipped[:size])) as reader:
            assert [frame.data for frame in reader] == frames[:count]
        assert "cut short" in reader.warnings[0]


REFUSALS = {
    "empty": (b"", "byte 0.*: the file is empty"),
    "tiny": (b"hi", "too short to be a capture"),
    "half a header": (forms.pcap([])[:10], "too short to be a capture"),
    "text": (b"Dear reader,\nthis is a letter.\n", "not a pcap, pcapng or ERF file"),
    "zeros": (bytes(4096), "not a pcap"),
    "png": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(99), "not a pcap"),
    "wifi": (forms.pcap(FRAMES, 105), "link type 105"),
    "record": (ABSURD_RECORD, "frame 2, byte 98.*claims 4,294,967,280 bytes"),
    "block": (forms.section(1) + struct.pack("<II", 6, 1 << 31), "impossible length of 2,147,483,648"),
    "tiny block": (forms.section(1) + struct.pack("<II", 6, 0), "impossible length of 0"),
    "block ends": (forms.pcapng(FRAMES)[:-4] + bytes(4), "frame 3.*disagree"),
    "no fields": (forms.section(1) + forms.block(6, bytes(8)), "too short for its fields"),
    "overfull": (forms.section(1) + forms.block(6, struct.pack("<5I", 0, 0, 0, 9, 9)), "more than its block"),
    "interface": (forms.section(1) + forms.enhanced(FRAMES[0], 1), "interface 1"),
    "byte order": (forms.section(1).replace(b"\x4d\x3c", b"??"), "byte-order mark"),
    "erf": (forms.erf(21, PACKETS[0]) + bytes(16), "frame 2.*impossible length of 0"),
}


@pytest.mark.parametrize("wrap", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("case", REFUSALS)
def test_refusals_name_the_file_the_place_and_the_cause(save, case, wrap):
    data, message = REFUSALS[case]
    with pytest.raises(CaptureError, match=f"capture: .*{message}"):
        read(save(wrap(data)))


def test_unreadable_files_are_refused(tmp_path, save):
    damaged = bytearray(gzip.compress(forms.pcap(FRAMES)))
    damaged[-6] ^= 1
    for path, cause in ((tmp_path / "no", "No such"), (tmp_path, "directory"), (save(damaged), "gzip data")):
        with pytest.raises(CaptureError, match=cause):
            read(path)


def test_an_interface_of_another_kind_is_counted_with_a_warning(save):
    with CaptureReader(
        save(forms.section(1, 105) + forms.enhanced(b"x", 1) + forms.enhanced(b"y"))
    ) as reader:
        assert [(frame.link, frame.interface) for frame in reader] == [(None, 1), (Link.ETHERNET, 0)]
    assert "link type 105" in reader.warnings[0]


def test_warnings_do_not_grow_with_the_file(save):
    with CaptureReader(save(forms.section(*range(300, 400)) + b"cut")) as reader:
        assert list(reader) == []
    assert (len(reader.warnings), "cut short" in reader.warnings[-1]) == (17, True)


@pytest.mark.parametrize("form", ["pcap", "pcapng_interfaces", "erf", "erf_in_pcap", "pcap_gzip"])
def test_damage_is_read_or_refused_but_never_crashes(save, form):
    rng, outcomes = random.Random(form), set()
    for _ in range(300):
        data = bytearray(forms.ETHERNET[form](FRAMES[:2]))
        data[rng.randrange(len(data))] = rng.choice((0, 0xFF, rng.randrange(256)))
        count = None
        with contextlib.suppress(CaptureError):
            count = len(read(save(data)))
        outcomes.add(count)
    assert {None, 2} <= outcomes


def test_reading_holds_one_record_at_a_time(save):
    path = save(gzip.compress(forms.pcap([bytes(60_000)] * 300), 1))
    tracemalloc.start()
    with CaptureReader(path) as reader:
        total = sum(len(frame.data) for frame in reader)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < total / 20
