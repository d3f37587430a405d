"""Chooses the sites of a design's block RAMs on an LFE5U-85F.

nextpnr gives each the nearest site that is still free, so when few are left they land all over the chip, far
from their logic. Here the whole netlist is spread over the chip as charges that repel each other and are
pulled together by their nets, and the block RAMs are matched with the sites all at once.
"""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray
from scipy import fft, optimize

from verbena.hdl.synth.ecp5 import ECP5
from verbena.hdl.synth.family import pins
from verbena.hdl.synth.netlist import Netlist

Floats = NDArray[np.float64]

RESET_SITE = "X63/Y47/SLICEA.FF0"
"""The middle. nextpnr may leave the register of so large a net in a corner, twice as far from the rest."""

_SIZE = np.array([[126.0], [95.0]])
"""In tiles. Positions are a row of x and a row of y."""
_SITES = {
    f"X{x + 2 * n}/Y{y}/EBR{n}": (x + 2 * n, y)
    for y in (22, 46, 70, 82)
    for x in (*range(4, 59, 9), *range(69, 115, 9))
    for n in range(4)
}
_MANY_FLIP_FLOPS = 22_000
_BINS = 64
_STEPS = 1200
_MOMENTUM = 0.995
_LARGEST_NET = 1000
"""Any larger, like the clock and the reset, reaches everywhere whatever the placement."""
_LATE_WEIGHT = 2.0
"""That of a block RAM's outputs, which have little time left for wire, and of an address that many share."""


def is_crowded(netlist: Netlist) -> bool:
    """Whether it has so many block RAMs that nextpnr would scatter them, or so many flip-flops to reset."""
    block_rams, flip_flops = (sum(map(cost, netlist.cells)) for cost in (ECP5.block_rams, ECP5.flip_flops))
    return block_rams > 2 / 3 * len(_SITES) or ("rst" in netlist.inputs and flip_flops > _MANY_FLIP_FLOPS)


def place_block_rams(netlist: Netlist, seed: int) -> dict[str, str]:
    """Each block RAM's site, by their names."""
    rams = [number for number, cell in enumerate(netlist.cells) if ECP5.block_rams(cell)]
    area = np.array([ECP5.luts(cell) + ECP5.flip_flops(cell) for cell in netlist.cells], float)
    nets, sites = _Nets(netlist), np.array(list(_SITES.values()), float).T
    at = _SIZE / 2 + np.random.default_rng(seed).normal(size=(2, len(area)))
    velocity, chosen = np.zeros_like(at), np.zeros(len(rams), int)

    # The cells start in a heap, where they sort themselves. Then the pressure and the sites' pull grow.
    for step, progress in enumerate(np.linspace(0, 1, _STEPS)):
        softness, pressure = 4 / 4**progress, 1000 ** (progress - 1)
        tether = nets.stiffness[rams] / softness * 6 * 60_000 ** (progress - 1)
        ahead = at + _MOMENTUM * velocity
        if step % 10 == 0:
            distances = ((ahead[:, rams, None] - sites[:, None, :]) ** 2).sum(axis=0)
            _, chosen = optimize.linear_sum_assignment(distances * nets.stiffness[rams, None])
        force = nets.pull(ahead, softness) + pressure * area * _repulsion(ahead, area)
        force[:, rams] += tether * (sites[:, chosen] - ahead[:, rams])
        resistance = 2 * nets.stiffness / softness + 2 * pressure * area + 0.01
        resistance[rams] += 2 * tether
        moved = np.clip(ahead + force / resistance, 0, _SIZE - 0.001)
        at, velocity = moved, moved - at
    names = list(_SITES)
    return {netlist.cells[ram].name: names[site] for ram, site in zip(rams, chosen, strict=True)}


class _Nets:
    def __init__(self, netlist: Netlist) -> None:
        members = defaultdict(set)
        for number, cell in enumerate(netlist.cells):
            for bits in (*cell.inputs.values(), *cell.outputs.values()):
                for bit in bits:
                    members[bit].add(number)
        nets = {
            bit: sorted(cells)
            for bit, cells in members.items()
            if isinstance(bit, int) and 1 < len(cells) <= _LARGEST_NET
        }
        rams = [cell for cell in netlist.cells if ECP5.block_rams(cell)]
        late = {bit for ram in rams for bits in ram.outputs.values() for bit in bits}
        late |= {bit for ram in rams for bit in pins(ram, "AD.*|CE.*")}
        self._sizes = np.array([len(cells) for cells in nets.values()])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._cells = np.concatenate(list(nets.values()))
        # A tree that joins n pins is about the root of n long.
        weights = np.array([_LATE_WEIGHT if bit in late else 1 for bit in nets]) * np.sqrt(2 / self._sizes)
        self._weights = np.repeat(weights, self._sizes)
        self.stiffness = np.bincount(self._cells, self._weights, len(netlist.cells))

    def pull(self, at: Floats, softness: float) -> Floats:
        """Toward the middle of each net: like a spring up to `softness` tiles away, and constant beyond."""
        forces = []
        for axis in at:
            places = axis[self._cells]
            offset = self._mean(places) - places
            force = self._weights * offset / np.sqrt(offset**2 + softness**2)
            forces.append(np.bincount(self._cells, force - self._mean(force), len(axis)))
        return np.array(forces)

    def _mean(self, by_pin: Floats) -> Floats:
        return np.repeat(np.add.reduceat(by_pin, self._starts) / self._sizes, self._sizes)


def _repulsion(at: Floats, area: Floats) -> Floats:
    """The electric field at each cell, if their areas are charges."""
    x, y = np.clip(at / _SIZE * _BINS, 0, _BINS - 1).astype(int)
    density = np.bincount(x * _BINS + y, area, _BINS**2).reshape(_BINS, _BINS)
    waves = (np.pi * np.arange(_BINS) / _SIZE) ** 2
    squares = waves[0, :, None] + waves[1]
    squares[0, 0] = np.inf
    potential = fft.idctn(fft.dctn(density / density.mean()) / squares)
    return -np.array(np.gradient(potential, *(_SIZE[:, 0] / _BINS)))[:, x, y]
