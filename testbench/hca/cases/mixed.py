"""Short runs of the constrained-random bench. `make regress` has the long ones."""

from verbena.models.spec.codes import QpType
from verbena.testbench.hca.case import BOTH, TINY, case
from verbena.testbench.traffic import Bench, Recipe, check_capacity

EVERY_SIZE = (*BOTH, *TINY)


def traffic(rig, *, qps, messages, slot, mtus, loss, timeout):
    """`messages` of up to `slot` bytes from each end of `qps` RC connections across the wire."""
    recipe = Recipe(
        connections=qps,
        messages=2 * qps * messages,
        window=2 * qps * min(messages, 16),
        typical=slot // 2,
        largest=slot,
        mtus=mtus,
        services={QpType.RC: 1},
        loopback=0,
        remakes=0,
        faults=2 * loss,
        timeout=timeout,
    )
    Bench(rig, recipe).run()


@case(cocotb=BOTH, tick=64)
def a_little_mixed_traffic_with_loss(rig):
    recipe = Recipe(
        connections=2, messages=32, typical=300, largest=700, mtus=[256, 512], faults=0.08, timeout=2
    )
    Bench(rig, recipe).run()


@case(presets=EVERY_SIZE)
def mixed_traffic(rig):
    Bench(rig, Recipe(connections=8, messages=300, timeout=8)).run()


@case(presets=EVERY_SIZE)
def mixed_traffic_with_loss_leaks_nothing(rig):
    Bench(rig, Recipe(connections=8, messages=300, typical=800, faults=0.04, remakes=0.02)).run()
    check_capacity(rig)


@case(presets=EVERY_SIZE)
def mixed_traffic_of_a_random_kind(rig):
    Bench(rig, Recipe.drawn(rig.random, messages=200)).run()
