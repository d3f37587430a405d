"""Pause frames and CNPs, against bytes written out from their formats."""

import pytest

from verbena.models.wire import Framing, Verdict, cnp, inspect, is_cnp, pause_frame, pause_times

PAUSE = bytes.fromhex("0180c2000001 020000000007 8808 0101 0088 0000 0000 0000 1234 0000 0000 0000 0000")


def test_a_pause_frame_is_built_and_read():
    assert pause_frame(0x0200_0000_0007, {3: 0x1234, 7: 0}) == PAUSE + bytes(26)
    assert pause_times(PAUSE) == {3: 0x1234, 7: 0}


@pytest.mark.parametrize(
    "frame",
    [
        PAUSE[:-1],
        b"\x03" + PAUSE[1:],
        PAUSE[:14] + b"\x00\x01" + PAUSE[16:],
        PAUSE[:12] + b"\x81\x00\x00\x01" + PAUSE[12:],
    ],
    ids=["short", "another address", "802.3x", "tagged"],
)
def test_other_frames_are_no_pauses(frame):
    assert pause_times(frame) is None


@pytest.mark.parametrize(
    ("times", "complaint"), [({8: 1}, "priority is 8"), ({2: 1 << 16}, "time2 is 65536")]
)
def test_a_pause_that_cannot_be_is_refused(times, complaint):
    with pytest.raises(ValueError, match=complaint):
        pause_frame(0, times)


@pytest.mark.parametrize(("framing", "size"), [(Framing.ROCE_V2_IPV4, 74), (Framing.ROCE_V2_IPV6, 94)])
def test_a_cnp_is_built_and_read(framing, size):
    frame = cnp(framing, dest_qp=0x118).encode()
    assert (len(frame), frame[-32:-4]) == (size, bytes.fromhex("8100ffff 40000118 00000000") + bytes(16))
    assert inspect(frame).verdict is Verdict.GOOD
    assert is_cnp(inspect(frame).packet)
