import zlib
from functools import reduce
from operator import xor

import pytest

from verbena.hdl.crc.algebra import ICRC, VCRC


def register_after(crc, message):
    bits, number = 8 * len(message), int.from_bytes(message, "little") ^ crc.ones
    return reduce(xor, (column for n, column in enumerate(crc.columns(bits, bits)) if number >> n & 1))


@pytest.mark.parametrize(("crc", "check"), [(ICRC, 0xCBF43926), (VCRC, 0x0A3D)])
def test_check_value(crc, check):
    assert register_after(crc, b"123456789") ^ crc.ones == check


@pytest.mark.parametrize(("crc", "residue"), [(ICRC, 0xDEBB20E3), (VCRC, 0x556F)])
def test_residue(crc, residue):
    assert crc.residue(0) == residue
    assert crc.advance(crc.residue(100), -100) == residue


def test_inverting_the_taps_leaves_the_crc_alone():
    message = sum(1 << tap for tap in ICRC.taps).to_bytes(64, "little")
    assert any(message)
    assert zlib.crc32(message) == zlib.crc32(bytes(64))
