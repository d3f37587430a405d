"""The cases in which the streamer sends to the example receiver."""

import hashlib
import random
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from verbena.models.spec.opcodes import Operation
from verbena.models.spec.presets import Parameters
from verbena.models.spec.streamer import BLOCK_LOG, COUNTERS
from verbena.sim.interop.checks import expect
from verbena.sim.interop.linux.bridge import Bridge
from verbena.sim.interop.linux.machine import Machine
from verbena.sim.streamer import Streamer
from verbena.sim.testbed import Testbed
from verbena.sim.wires import Tap

_ADDRESS = "192.0.2.3"
_RECEIVER = f"verbena_receive {_ADDRESS} --timeout 4 --list --output /tmp/frames"
_PINGS = (0, 1, 56, 1472, 4172)
"""The last fills the guest's MTU."""

_MIB, _MESSAGE, _LOSS = 1 << 20, 8192, 0.01
_EDGES = (1, 2, 3, 7, 8, 9, 63, 64, 65, 4095, 4096, 4097, 8191, 8192, 8193, 32768, 32769, 100_000)
_ENDS = [each for each in Operation if each.name.endswith("_IMM")]
_SLOW_US = 100_000
_PERIOD_NS, _OUTAGE_NS, _EACH_LIFE = 4000, 100_000, 50


@dataclass(frozen=True)
class Stage:
    machine: Machine
    bridge: Bridge
    testbed: Testbed
    streamer: Streamer
    tap: Tap


class Case(NamedTuple):
    play: Callable[[Stage], str]
    push_back: bool = True


def play(case: Case, machine: Machine, params: Parameters, capture: Path, waves: Path | None) -> str:
    """Each case has a streamer that is fresh from reset, which Linux has never heard of."""
    with Testbed("rtl", params, waves=waves) as testbed:
        streamer = testbed.add_streamer(ip=_ADDRESS, push_back=case.push_back)
        bridge = Bridge(machine, testbed, streamer)
        machine.terminals[0].run("ip neigh flush dev eth0; rm -f /tmp/frames")
        with closing(bridge.wire.tap(capture)), closing(bridge.wire.tap()) as tap:
            return case.play(Stage(machine, bridge, testbed, streamer, tap))


def _listed(lines: Sequence[str]) -> list[tuple[int, int]]:
    """Each frame's number and length."""
    return [(int(found[1]), int(found[2])) for line in lines if (found := re.fullmatch(r"(\d+) (\d+)", line))]


def _verify(stage: Stage, listed: Sequence[tuple[int, int]], due: dict[int, bytes]) -> None:
    """The receiver's list, and every byte of it. One that was killed may have written a frame more."""
    wanted = [(number, len(frame)) for number, frame in due.items()]
    wrong = next((pair for pair in zip(listed, wanted, strict=False) if pair[0] != pair[1]), None)
    expect(listed == wanted, f"{len(listed)} frames came of {len(wanted)}; the first wrong one is {wrong}")
    data = b"".join(due.values())
    (line,) = stage.machine.terminals[0].run(f"head -c {len(data)} /tmp/frames | sha1sum; rm /tmp/frames")
    expect(
        line.split()[0] == hashlib.sha1(data).hexdigest(), "the frames' bytes are not those that were sent"
    )


def _first_data(stage: Stage) -> str:
    shell = stage.machine.terminals[0]
    for size in _PINGS:
        shell.run(f"ping -c 1 -s {size} {_ADDRESS}")
    names, values = (line.split() for line in shell.run("grep Icmp: /proc/net/snmp"))
    expect(values[names.index("InErrors")] == "0", "Linux found a bad checksum in an answer")
    frames = {number: b"first data %d" % number for number in range(5)}
    for frame in frames.values():
        stage.streamer.offer(frame)
    with shell.running(f"{_RECEIVER} --delay {_SLOW_US}"):
        lines = [shell.read(), shell.read()]
        stage.machine.terminals[1].run(
            "killall -INT verbena_receive"
        )  # It must still take what is in its ring.
        lines += shell.finish()
    _verify(stage, _listed(lines), frames)
    return f"Linux found it by ARP, pinged it with 0 to {_PINGS[-1]:,} bytes, and received its frames"


def _fullest(stage: Stage, sends: bool) -> int:
    """The most that the streamer has sent beyond what it has been told is free, in bytes of the ring."""
    seen, place, freed, fullest = set(), 0, 0, 0
    for packet in stage.tap.packets:
        if packet.bth.opcode == Operation.READ_RESPONSE_ONLY:
            freed = int.from_bytes(packet.payload, "little") << BLOCK_LOG
        elif packet.payload and packet.bth.psn not in seen:
            seen.add(packet.bth.psn)
            place += len(packet.payload)
            if packet.bth.opcode in _ENDS:
                place += -place % (_MESSAGE if sends else 1 << BLOCK_LOG)
            fullest = max(fullest, place - freed)
    return fullest


def _stream(stage: Stage, option: str) -> str:
    choose, wire, terminal = random.Random(0), stage.bridge.wire, stage.machine.terminals[0]
    sizes = [*_EDGES, _MIB, *_EDGES[::-1], _MIB - 1, *(int(2 ** choose.uniform(0, 17)) for _ in range(40))]
    frames = [choose.randbytes(size) for size in sizes]
    for frame in frames:
        stage.streamer.offer(frame)
    wire.loss = _LOSS
    with terminal.running(
        f"{_RECEIVER} {option} --ring {_MIB} --message {_MESSAGE} --delay {_SLOW_US} --count {len(frames)}"
    ):
        lines = [terminal.read() for _ in frames]  # Each has its own time limit.
        lines += terminal.finish()
    wire.loss = 0
    _verify(stage, _listed(lines), dict(enumerate(frames)))
    expect(lines[-1].endswith("missed 0"), f"the receiver ended with: {lines[-1]}")

    fullest = _fullest(stage, bool(option))
    expect(fullest <= _MIB, f"the streamer had {fullest:,} bytes in a ring of {_MIB:,}")
    expect(fullest > _MIB - _MESSAGE, f"the ring was never full, with at most {fullest:,} bytes")
    expect(wire.lost, "no packet came to be lost")
    return (
        f"{len(frames)} frames of 1 B to 1 MiB came once and in order, "
        f"while the wire lost {wire.lost} packets and the ring filled up"
    )


def _restart(stage: Stage) -> str:
    """The source does not wait, like a detector."""
    choose, testbed, streamer = random.Random(0), stage.testbed, stage.streamer
    terminal, other, _ = stage.machine.terminals
    frames: list[bytes] = []
    running = True

    def offer() -> None:
        if running:
            frames.append(choose.randbytes(choose.randrange(1, 3000)))
            streamer.offer(frames[-1])
            testbed._at(testbed.now_ns + _PERIOD_NS, offer)

    def run_of(lines: Sequence[str]) -> range:
        listed = _listed(lines)
        numbers = range(listed[0][0], listed[0][0] + len(listed))
        _verify(stage, listed, {number: frames[number] for number in numbers})
        return numbers

    with terminal.running(f"{_RECEIVER} || true"):
        terminal.read()  # It has connected.
        offer()
        lines = [terminal.read() for _ in range(_EACH_LIFE)]
        other.run("killall -KILL verbena_receive")
        lines += terminal.finish()
    first = run_of(lines)
    stage.bridge.wait(lambda: not streamer.connected, "the streamer has not noticed the receiver's end")
    testbed.run(_OUTAGE_NS)

    with terminal.running(f"{_RECEIVER} --from {first.stop}"):
        lines = [terminal.read() for _ in range(_EACH_LIFE)]
        running = False
        while _listed(lines)[-1][0] < len(frames) - 1:
            lines.append(terminal.read())
        stage.bridge.settle()
        other.run("killall -INT verbena_receive")
        lines += terminal.finish()
    second, counts = run_of(lines), streamer.counters()

    missed, uncertain = second.start - first.stop, counts["delivered"] - len(first) - len(second)
    expect(
        first.start == 0 and lines[-1].endswith(f"missed {missed}"), f"{missed} were missed, but: {lines[-1]}"
    )
    told = [int(number) for number in re.findall(r"\d+", lines[-3])]
    expect(told == [counts[name] for name in COUNTERS], f"it counted {counts}, but: {lines[-3]}")
    expect(counts["frames"] == len(frames), f"it counted {counts['frames']} frames of {len(frames)}")
    expect(counts["dropped"] and counts["lost"], f"it counted {counts}")
    expect(
        counts["dropped"] + counts["lost"] + uncertain == missed, f"{missed} were missed, and it has {counts}"
    )
    return (
        f"the second receiver counted the {missed} frames that were missed: "
        f"the streamer dropped {counts['dropped']} and lost {counts['lost']}, "
        f"and {uncertain} died in the first one's ring"
    )


CASES = {
    "streamer-first-data": Case(_first_data),
    "streamer-write": Case(partial(_stream, option="")),
    "streamer-send": Case(partial(_stream, option="--send")),
    "streamer-restart": Case(_restart, push_back=False),
}
