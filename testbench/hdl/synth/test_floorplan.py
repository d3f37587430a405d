"""The choice of block RAM sites, on a netlist whose best placement is plain to see."""

import random
import re
from itertools import count

import numpy as np

from verbena.hdl.synth.floorplan import is_crowded, place_block_rams
from verbena.hdl.synth.netlist import Netlist

BITS = 8


def chain(rams):
    """Block RAMs in a row, each joined to the next by two stages of registers, and listed in no order."""
    nets, cells = count(2), []
    bits = ["0"] * BITS
    for number in range(rams):
        driven = [next(nets) for _ in bits]
        cells.append((f"ram{number}", "DP16KD", bits, driven))
        for _ in range(2):
            bits, driven = driven, [next(nets) for _ in bits]
            cells += [(f"${q}", "TRELLIS_FF", [d], [q]) for d, q in zip(bits, driven, strict=True)]
        bits = driven
    random.Random(1).shuffle(cells)
    directions = {"D": "input", "Q": "output"}
    cells = {
        name: {"type": kind, "connections": {"D": d, "Q": q}, "port_directions": directions}
        for name, kind, d, q in cells
    }
    return Netlist({"cells": cells, "ports": {}, "netnames": {}})


def test_a_full_chip_has_each_block_ram_on_its_own_site_and_near_its_neighbours():
    sites = place_block_rams(chain(208), seed=1)
    assert len(set(sites.values())) == 208
    places = np.array([re.findall(r"\d+", sites[f"ram{number}"])[:2] for number in range(208)], int)
    # Sites are 2 or 3 tiles apart along a row, and two at random are 66 apart.
    assert np.abs(np.diff(places, axis=0)).sum(axis=1).mean() < 8


def test_nextpnr_is_left_to_place_a_design_with_sites_to_spare():
    assert not is_crowded(chain(126))
    assert is_crowded(chain(160))


def test_so_it_is_with_many_flip_flops_unless_they_have_a_reset():
    """These are as many as the router has, which nextpnr does not finish routing unprepared."""
    flip_flop = {"type": "TRELLIS_FF", "connections": {}, "port_directions": {}}
    cells, reset = {f"ff{n}": flip_flop for n in range(24_952)}, {"rst": {"direction": "input", "bits": [2]}}
    assert not is_crowded(Netlist({"cells": cells, "ports": {}, "netnames": {}}))
    assert is_crowded(Netlist({"cells": cells, "ports": reset, "netnames": {}}))
