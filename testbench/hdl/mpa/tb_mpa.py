"""The MPA framer and deframer, at the pins of the generated module, against the wire library."""

import os
import random
from itertools import product

import cocotb

from verbena.hdl.mpa.layouts import Fault
from verbena.models.spec.iwarp import MARKER_INTERVAL, MAX_ULPDU, WORD
from verbena.models.wire.iwarp import Deframer, Framer, IwarpError, crc32c
from verbena.models.wire.iwarp.fpdu import length_offset
from verbena.sim.generate.mpa import mpa_design
from verbena.testbench.hdl.link.streams import PATTERNS, bursts, half, never
from verbena.testbench.hdl.mpa.pins import Connection, sides
from verbena.testbench.models.wire.outside import sample
from verbena.testbench.runner import Bench
from verbena.testbench.sim.pcap.tcp import mpa_streams

THOROUGH = os.environ.get("THOROUGH", "") not in ("", "0")
GOOD, CUT_SHORT, BAD_CRC, BAD_MARKER = Fault
REAL = ("siw_crc_rping_v4", "iwarp_snd_recv_crc_mrkr", "iwarp_snd_recv_mrkr", "iwarp_write_crc")
PLACES = range(0, MARKER_INTERVAL, WORD)


def design(params):
    return mpa_design(params.width)


BENCHES = [
    Bench(design, "roce10"),
    Bench(design, "roce100"),
    *(
        Bench(design, name=str(n), overrides={"width": n, "link_gbps": 10})
        for n in (128, 256, 1024)
        if THOROUGH
    ),
]


def segmented(rx, stream):
    """The beats of `stream`, cut up as TCP might, with an empty one now and then."""
    beats, at = [], 0
    while at < len(stream):
        size = random.choice([random.randrange(6), random.randrange(3 * rx.size), random.randrange(1500)])
        beats += rx.beats(stream[at : at + size])
        at += size
    return beats


async def both_ways(tx, rx, connections, idle=never, stall=never):
    """Holds both blocks to the library, on pairs of a connection and the sizes of its ULPDUs."""
    sent, heard, ulpdus, fpdus = [], [], [], []
    for connection, sizes in connections:
        new = [random.randbytes(size) for size in sizes]
        framed = list(map(connection.codec(Framer).frame, new))
        sent += [connection, *(beat for ulpdu in new for beat in tx.beats(ulpdu))]
        heard += [connection, *segmented(rx, b"".join(framed))]
        ulpdus, fpdus = ulpdus + new, fpdus + framed
    framing = cocotb.start_soon(tx.play(sent, idle, stall))
    for frames, expected in ((await rx.play(heard, idle, stall), ulpdus), (await framing, fpdus)):
        for number, (got, want) in enumerate(zip(frames, expected, strict=True)):
            assert got == (want, GOOD), f"frame {number}, of {len(want)} bytes"
    assert not any(tx.faults + rx.faults)


async def every_length_under_every_pattern(tx, rx):
    sizes = range(2 * tx.size + 8)
    for number, patterns in enumerate(product(PATTERNS, PATTERNS)):
        some = sizes if THOROUGH or not number else random.sample(sizes, 24)
        connections = [(Connection(number % 4 < 3, markers), some) for markers in (False, True)]
        await both_ways(tx, rx, connections, *patterns)


async def a_marker_at_every_word_of_an_fpdu(tx, rx):
    """FPDUs start at each place, and end before the marker, with their CRC just behind it, or later."""
    connections = []
    for place in PLACES:
        room = -place % MARKER_INTERVAL
        near = [size for size in (room - 6, room - 2, room + 2) if size >= 3]
        for size in near if THOROUGH or room < 2 * tx.size + 16 else random.sample(near, 1):
            sizes = [size - random.randrange(4), random.randrange(2 * tx.size)]
            connections.append((Connection(True, True, place), sizes))
    await both_ways(tx, rx, connections)


async def markers_push_an_fpdu_by_whole_beats(tx, rx):
    lap = tx.size // WORD * (MARKER_INTERVAL - WORD)
    for place in (0, WORD, MARKER_INTERVAL - WORD):
        reach = lap - MARKER_INTERVAL + -place % MARKER_INTERVAL
        sizes = [reach + more for more in (-2, 2, 6, tx.size, 2 * tx.size + 1)]
        await both_ways(tx, rx, [(Connection(True, True, place), [size]) for size in sizes], never, half)


async def random_connections(tx, rx):
    for _ in range(20 if THOROUGH else 3):
        connections = [
            (
                Connection(random.random() < 0.7, random.random() < 0.7, random.choice(PLACES)),
                [random.randrange(random.choice([20, 200, 1500])) for _ in range(random.randrange(6))],
            )
            for _ in range(6)
        ]
        await both_ways(tx, rx, connections, random.choice(PATTERNS), random.choice(PATTERNS))


async def the_longest_ulpdu(tx, rx):
    size = MAX_ULPDU if THOROUGH or tx.size >= 64 else 5000
    await both_ways(tx, rx, [(Connection(True, True), [size, 1])])


async def a_reset_leaves_the_crc_on_and_markers_off(tx, rx):
    fpdu = Framer().frame(b"hello")
    assert await tx.play(tx.beats(b"hello")) == [(fpdu, 0)]
    beats = [*rx.beats(fpdu), *rx.beats(fpdu[:-1] + b"?")]
    assert await rx.play(beats) == [(b"hello", GOOD), (b"hello", BAD_CRC)]


async def an_fpdu_leaves_without_waiting_for_more(rx):
    framer = Framer(markers=True)
    await rx.play([Connection(True, True)])
    for size in random.choices(range(2 * rx.size), k=40):
        ulpdu = random.randbytes(size)
        assert await rx.play(rx.beats(framer.frame(ulpdu))) == [(ulpdu, GOOD)]


async def nothing_follows_a_bad_fpdu_until_a_start(rx):
    script, expected, faults = [], [], []
    for fault, crc in [(BAD_CRC, True), (BAD_MARKER, True), (BAD_MARKER, False)] * 14:
        connection = Connection(crc, True, MARKER_INTERVAL - random.choice([16, *range(16, 100, WORD)]))
        framer = connection.codec(Framer)
        before = framer.frame(b"0123456789")
        marker = -framer.position % MARKER_INTERVAL
        bad = bytearray(framer.frame(bytes(marker + random.choice([0, 3, 100, 600]))))
        if fault == BAD_CRC:
            bad[random.choice([-1, -4, -5, random.randrange(6, len(bad))])] ^= 1 << random.randrange(8)
        else:
            at = random.choice(range(marker, len(bad), MARKER_INTERVAL))
            bad[at : at + WORD] = (int.from_bytes(bad[at : at + WORD]) ^ 4 << random.randrange(14)).to_bytes(
                WORD
            )
            bad[-WORD:] = crc32c(bytes(bad[:-WORD])).to_bytes(WORD, "little")
        script += [connection, *segmented(rx, before + bad + framer.frame(b"after") + bytes(40))]
        expected += [GOOD, fault]
        faults.append(fault)
    frames = await rx.play([*script, Connection(), *rx.beats(Framer().frame(b"new"))], half, bursts)
    assert [fault for _, fault in frames] == [*expected, GOOD]
    assert rx.faults == [*faults, GOOD]


async def reserved_bits_the_pad_and_an_unused_crc_are_not_looked_at(rx):
    fpdu = bytes.fromhex("ffff0003 0001 41 ff 12345678")
    assert await rx.play([Connection(False, True), *rx.beats(fpdu)]) == [(b"A", GOOD)]


async def a_start_ends_an_unfinished_fpdu_as_bad(rx):
    ulpdu = random.randbytes(2 * rx.size + 5)
    for crc, stall in ((True, never), (False, bursts)):
        fpdu = Framer(crc=crc).frame(ulpdu)
        cuts = [1, 3, 4, rx.size, len(fpdu) - 1, *random.sample(range(4, len(fpdu)), 8), len(fpdu)]
        script = [item for cut in cuts for item in (Connection(crc), *rx.beats(fpdu[:cut]))]
        *cut_short, whole = await rx.play(script, never, stall)
        assert [(ulpdu.startswith(data), fault) for data, fault in cut_short] == [(True, CUT_SHORT)] * 11
        assert whole == (ulpdu, GOOD)


async def a_start_waits_for_the_ulpdu_that_has_begun(tx):
    old, new, ulpdu = Connection(True, True, 500), Connection(False, True, 8), random.randbytes(3 * tx.size)
    first, *rest = tx.beats(ulpdu)
    for idle, stall in ((never, never), (half, bursts)):
        frames = await tx.play([old, first, new, *rest, *tx.beats(ulpdu)], idle, stall)
        assert frames == [(each.codec(Framer).frame(ulpdu), 0) for each in (old, new)]


async def damaged_streams_are_judged_as_the_library_does(rx):
    """A bit is flipped, often in a length or a marker, and the stream ends anywhere."""
    for _ in range(200 if THOROUGH else 10):
        connection = Connection(random.random() < 0.5, random.random() < 0.8, random.choice(PLACES[-24:]))
        framer, codec = connection.codec(Framer), connection.codec(Deframer)
        fpdus = [framer.frame(random.randbytes(random.randrange(80))) for _ in range(4)]
        stream, marker = bytearray(b"".join(fpdus) + bytes(100)), MARKER_INTERVAL - connection.position
        at = random.choice([len(fpdus[0]) + 1, marker + 3, random.randrange(len(stream))])
        stream[at] ^= 1 << random.randrange(8)
        stream, good = bytes(stream[: random.randint(at, len(stream))]), []
        try:
            good.extend((ulpdu, GOOD) for ulpdu in codec.feed(stream))
            lead = length_offset(codec.position, connection.markers)
            verdicts = [CUT_SHORT] * (codec.pending >= lead + WORD)
        except IwarpError as error:
            verdicts = [error.cause & 3]
        frames = await rx.play([connection, *segmented(rx, stream), connection], half, half)
        assert (frames[: len(good)], [fault for _, fault in frames[len(good) :]]) == (good, verdicts)


async def any_length_is_received(rx):
    if THOROUGH or rx.size >= 64:
        ulpdu = random.randbytes(0xFFFF)
        fpdu = b"\xff\xff" + ulpdu + bytes(3)
        beats = rx.beats(fpdu + crc32c(fpdu).to_bytes(WORD, "little"))
        assert await rx.play([Connection(), *beats]) == [(ulpdu, GOOD)]


async def a_wrong_length_spoils_the_crc_from_there_on(tx):
    ulpdu = bytes(2 * tx.size)
    holed = list(tx.beats(ulpdu))
    holed[0]["keep"] >>= 1
    wrong = [tx.beats(ulpdu, length) for length in (0, tx.size, len(ulpdu) - 1, len(ulpdu) + 1, 3 * tx.size)]
    for beats in (*wrong, holed, *[tx.beats(bytes(MAX_ULPDU + 1))] * (tx.size >= 64)):
        frames = await tx.play([Connection(True, True), *tx.beats(b"good"), *beats, *tx.beats(b"after")])
        sound = [crc32c(fpdu[:-WORD]).to_bytes(WORD, "little") == fpdu[-WORD:] for fpdu, _ in frames]
        assert (sound, tx.faults) == ([True, False, False], [1])
    [(fpdu, _)] = await tx.play([Connection(False), *tx.beats(b"no CRC", 5)])
    assert (fpdu[-WORD:], tx.faults) == (bytes(WORD), [1])


async def real_streams(tx, rx):
    """The deframer takes each side of a capture as TCP cut it, and the framer makes the same bytes again."""
    for name in REAL if os.environ.get("VERBENA_SAMPLES") else ():
        for crc, markers, segments in mpa_streams(sample(name)):
            connection, stream = Connection(crc, markers), b"".join(segments)
            frames = await rx.play([connection, *(beat for each in segments for beat in rx.beats(each))])
            assert frames == [(ulpdu, GOOD) for ulpdu in connection.codec(Deframer).feed(stream)], name
            fpdus = await tx.play([connection, *(beat for ulpdu, _ in frames for beat in tx.beats(ulpdu))])
            assert b"".join(fpdu for fpdu, _ in fpdus) == stream != b"", name


async def the_rate(tx, rx):
    """The framer gives a beat in every cycle. The deframer takes one in all but two for each FPDU."""
    for (size, count), markers in product([(18, 200), (1442, 20 if tx.size >= 64 else 5)], (False, True)):
        connection, ulpdus = Connection(True, markers), [random.randbytes(size) for _ in range(count)]
        await tx.play([connection])
        await rx.play([connection])
        fpdus = [fpdu for fpdu, _ in await tx.play(beat for ulpdu in ulpdus for beat in tx.beats(ulpdu))]
        assert list(connection.codec(Deframer).feed(b"".join(fpdus))) == ulpdus
        assert await rx.play(beats := list(rx.beats(b"".join(fpdus)))) == [(ulpdu, GOOD) for ulpdu in ulpdus]
        assert tx.cycles <= sum(-(-len(fpdu) // tx.size) for fpdu in fpdus) + 7
        assert rx.cycles <= len(beats) + 2 * count + 10
        cocotb.log.info(f"{count} of {size} bytes, markers {markers}: {tx.cycles} and {rx.cycles} cycles")


# Each cocotb test starts a simulator, which takes longer than most of the above. So they share two.


@cocotb.test()
async def sound_streams(dut):
    tx, rx = await sides(dut)
    await every_length_under_every_pattern(tx, rx)
    await a_marker_at_every_word_of_an_fpdu(tx, rx)
    await markers_push_an_fpdu_by_whole_beats(tx, rx)
    await random_connections(tx, rx)
    await the_longest_ulpdu(tx, rx)
    await an_fpdu_leaves_without_waiting_for_more(rx)
    await real_streams(tx, rx)
    await the_rate(tx, rx)


@cocotb.test()
async def faults(dut):
    tx, rx = await sides(dut)
    await a_reset_leaves_the_crc_on_and_markers_off(tx, rx)
    await nothing_follows_a_bad_fpdu_until_a_start(rx)
    await reserved_bits_the_pad_and_an_unused_crc_are_not_looked_at(rx)
    await a_start_ends_an_unfinished_fpdu_as_bad(rx)
    await a_start_waits_for_the_ulpdu_that_has_begun(tx)
    await damaged_streams_are_judged_as_the_library_does(rx)
    await any_length_is_received(rx)
    await a_wrong_length_spoils_the_crc_from_there_on(tx)
