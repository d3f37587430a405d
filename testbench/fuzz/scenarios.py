"""What must hold of any bytes that are read as a scenario, or as a file that one names. None is ever run.

Each function returns a word for how the input fared, and raises if a rule is broken.
"""

import math
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from verbena.sim.errors import InputError
from verbena.sim.scenario import units, wiring, workload
from verbena.sim.scenario.fabric import fit as on_fabric
from verbena.sim.scenario.loading import LEAST_LINK_GBPS, load
from verbena.sim.scenario.running import fit as on_testbed
from verbena.testbench.fuzz import texts
from verbena.testbench.fuzz.confinement import confined

_LOWER_LIMITS = ((wiring, "MAX_DEVICES", 80), (wiring, "MAX_LINKS", 320), (workload, "MAX_FLOWS", 200))
"""A scenario at the real limits takes seconds to expand, which would hide a hang and starve the search."""
_PLACES = ("s.toml", "input", "none", *texts.BESIDE, "--set ", "../")


def scenario(data, folder):
    """TOML, or HPCC's configuration."""
    return _loaded(folder, {"s.toml": data})


def settings(data, folder):
    """Each line is a `--set`. A command line cannot hold a zero byte."""
    lines = data.replace(b"\0", b"").decode(errors="surrogateescape").split("\n")
    base = texts.ETHERNET if lines[0].startswith("preset=roce") else texts.INFINIBAND
    return _loaded(folder, {"s.toml": base.encode()}, settings=list(filter(None, lines)))


def topology(data, folder):
    files = {"input": data, "none": b"0"}
    return _loaded(folder, files, None, topology_file=Path("input"), flows_file=Path("none"))


def flows(data, folder):
    """As the format that they look like, and as the one that must be named."""
    files = {"s.toml": texts.STAR.encode(), "input": data}
    outcomes = [
        _loaded(folder, files, settings=each, flows_file=Path("input"))
        for each in ((), ("traffic.format=ns3-rdma",))
    ]
    return "read" if "read" in outcomes else "refused"


def sizes(data, folder):
    return _loaded(folder, {"s.toml": texts.LOAD.encode(), "input": data})


def _loaded(folder, files, name="s.toml", **options):
    for file, text in texts.BESIDE.items():
        if not (folder / file).exists():
            (folder / file).write_text(text)
    for file, data in files.items():
        (folder / file).write_bytes(data)
    with confined(folder), ExitStack() as stack:
        for limit in _LOWER_LIMITS:
            stack.enter_context(patch.object(*limit))
        try:
            made = load(name, **options)
        except InputError as error:
            _check_refusal(str(error))
            return "refused"
        for fit in (on_fabric.fit, on_testbed.fit):
            try:
                fit(made)
            except InputError as error:
                _check_refusal(str(error))
    _check_network(made)
    _check_traffic(made)
    assert all(note.isprintable() for note in (*made.notes, *made.topology.notes))
    return "read"


def _check_refusal(message):
    assert message.isprintable(), f"the refusal is not one plain line: {message!a}"
    assert message.startswith(_PLACES), f"the refusal does not start with its place: {message}"


def _check_network(made):
    network = made.topology
    ends = Counter(end for link in network.links for end in link.ends)
    assert set(ends.values()) == {1}, "a port has two links"
    assert {end.device for end in ends} == {*network.hosts, *network.switches}
    assert all(end.port == 1 for end in ends if end.device in network.hosts)
    assert all(name.isprintable() for name in (*network.hosts, *network.switches))
    for link in network.links:
        assert LEAST_LINK_GBPS <= link.gbps <= 10_000, link
        assert _is_time(link.delay_ns), link
        assert 0 <= link.loss <= 1, link


def _check_traffic(made):
    assert made.time_limit_ns > 0
    assert len({flow.name for flow in made.flows}) == len(made.flows) <= workload.MAX_FLOWS
    for flow in made.flows:
        assert len({flow.source, flow.destination} & made.topology.hosts.keys()) == 2, flow
        assert 0 <= flow.size <= units.MAX_BYTES, flow
        assert 1 <= flow.depth <= (flow.count or math.inf), flow
        assert flow.count or flow.duration_ns < math.inf, f"nothing ends {flow}"
        assert _is_time(flow.start_ns), flow
        assert flow.duration_ns > 0, flow
    assert [fault.at_ns for fault in made.faults] == sorted(fault.at_ns for fault in made.faults)


def _is_time(ns):
    """A file's own start may be added to that of its table."""
    return 0 <= ns <= 2 * units.nanoseconds("1000 s")
