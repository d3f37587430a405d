from itertools import combinations

import pytest

from verbena.sim.report.run import Run
from verbena.sim.report.topology import topology
from verbena.testbench.sim.report import samples
from verbena.testbench.sim.report.samples import TOPOLOGIES


def drawn(name):
    drawing = topology(Run(samples.results(TOPOLOGIES[name], steps=1)))
    return drawing, {device.name: device.box.centre for device in drawing.devices}


def crossings(pairs, places):
    def parts(one, other):
        """Whether the line through `one` has an end of `other` on each side."""
        (a, b), (c, d) = one, other
        return ((c - a) / (b - a)).imag * ((d - a) / (b - a)).imag < -1e-9

    lines = [(places[one], places[other]) for one, other in pairs]
    return sum(parts(one, other) and parts(other, one) for one, other in combinations(lines, 2))


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_devices_are_apart_and_on_the_page(name):
    drawing, _ = drawn(name)
    assert not [(a.name, b.name) for a, b in combinations(drawing.devices, 2) if a.box.meets(b.box)]
    assert max(drawing.frame.width, drawing.frame.height) < 1400


@pytest.mark.parametrize(
    "name", ["full-star", "dumbbell", "line", "long-line", "ring", "long-ring", "islands"]
)
def test_links_that_need_not_cross_do_not_and_all_have_names(name):
    drawing, places = drawn(name)
    assert crossings(TOPOLOGIES[name], places) == 0
    assert {label.text for label in drawing.names} == set(places)


def test_a_fat_tree_is_in_tiers_with_its_pods_together():
    _, places = drawn("large-fat-tree")
    rows = [{place.imag for name, place in places.items() if name[0] == tier} for tier in "caeh"]
    assert all(len(row) == 1 for row in rows)
    assert rows == sorted(rows, key=min)
    pods = [
        [name[1] for name in sorted(places, key=lambda name: places[name].real) if name[0] == tier]
        for tier in "ae"
    ]
    assert pods[0] == pods[1] == [pod for pod in dict.fromkeys(pods[0]) for _ in range(3)]
