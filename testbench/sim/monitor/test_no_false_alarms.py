"""Traffic that is known to be right, much of it on a faulty wire or against a hostile peer."""

from zlib import crc32

import pytest

from verbena.models.wire import CaptureReader, inspect
from verbena.sim.host.bus import HostBus
from verbena.sim.monitor import Monitor
from verbena.sim.pcap.addresses import Way
from verbena.testbench.hca.case import BUILDS, all_cases
from verbena.testbench.hca.rig import rigged
from verbena.testbench.models.wire.outside import samples
from verbena.testbench.sim.monitor.watching import watching
from verbena.testbench.suite import HCA_BUS
from verbena.testbench.traffic import Bench, Recipe

THOROUGH = pytest.mark.thorough
QUICK_MODULES = ("sequence", "retries", "responses", "atomic_answers")

RAW = {
    "a_raw_send_goes_to_the_wire_as_it_is_whatever_it_holds": {"icrc"},
    "raw_datagrams_end_in_every_byte_lane_and_are_padded_with_zeros": {"malformed"},
}
"""Cases in which the host has a raw QP send frames that are really wrong."""

EXCERPTS = {
    "ib_wireshark_sample": {"unanswered"},
    "roce1_mellanox": {"ack-unreceived"},
    "roce2_v4_connectx_vs_rxe": {"ack-unreceived"},
    "roce2_v4_vlan_mellanox": {"ack-unreceived"},
}
"""The first ends with a request. The others are a few packets, with ACKs whose requests were left out."""


def run(engine, build, function, *, seed=1, tick=None, bus=None):
    """The violations, and how many frames were judged. A TICK shortens the HCA's RNR waits."""
    options = {"rtl": "ab" * (engine == "rtl"), "watched": False, "bus": HostBus(**HCA_BUS | (bus or {}))}
    with (
        watching(waive=["rnr-wait"] if tick else []) as watches,
        rigged(engine, BUILDS[build], tick=tick, seed=seed, **options) as rig,
    ):
        function(rig)
        rig.tb.run(rig.quiet_ns)
        return watches.finish(), watches.judged


def directed():
    for case in all_cases():
        quick = case.function.__module__.rpartition(".")[2] in QUICK_MODULES and case.watched
        marks = () if quick and crc32(case.name.encode()) % 2 else THOROUGH
        if case.model:
            yield pytest.param("model", case, id=f"model-{case.name}", marks=marks)
        if case.watched and "roce10" in case.presets:
            yield pytest.param("rtl", case, id=f"rtl-{case.name}", marks=THOROUGH)


@pytest.mark.parametrize(("engine", "case"), list(directed()))
def test_directed_cases(engine, case):
    build = "roce10" if engine == "rtl" else case.presets[0]
    violations, _ = run(engine, build, case.function, tick=case.tick, bus=case.bus)
    assert {each.rule for each in violations} == RAW.get(case.name, set()), str(violations[0])


@pytest.mark.parametrize(
    ("engine", "seed"),
    [
        *(pytest.param("model", seed, marks=THOROUGH if seed > 1 else ()) for seed in range(60)),
        *(pytest.param("rtl", seed, marks=THOROUGH) for seed in range(12)),
    ],
)
def test_random_traffic_on_a_faulty_wire(engine, seed):
    def traffic(rig):
        faults = (0.02, 0.05, 0.1)[seed % 3]
        Bench(rig, Recipe.drawn(rig.random, messages=200, faults=faults, loopback=0)).run()

    violations, judged = run(engine, ("roce10", "ib10")[seed % 2], traffic, seed=seed)
    assert not violations, str(violations[0])
    assert judged > 50


def test_each_host_of_each_real_capture():
    found, judged = {}, 0
    for path in samples().glob("*/*.pcap"):
        with CaptureReader(path) as reader:
            packets = [(frame, inspect(frame.data, frame.link).packet) for frame in reader if frame.link]
        frames = [(frame, Way.of(packet)) for frame, packet in packets if packet and "bth" in packet]
        for host in {way.source for _, way in frames}:
            monitor = Monitor(frames[0][0].link, collect=True)
            for frame, way in frames:
                if host in (way.source, way.destination):
                    (monitor.sent if way.source == host else monitor.received)(
                        frame.data, time_ns=frame.time_ns
                    )
            judged += monitor.counts["sent"]
            for violation in (*monitor.violations, *monitor.owed()):
                found.setdefault(path.stem, set()).add(violation.rule)
    assert found == EXCERPTS
    assert judged > 500
