"""The builds that are mutated, and the choice of their mutants."""

from dataclasses import dataclass
from functools import cache

from verbena.sim.engines.native import designs
from verbena.sim.generate.streamer import streamer_design
from verbena.sim.streamer.device import beside
from verbena.sim.switch import switch_beside
from verbena.sim.toolchain.cache import digest
from verbena.testbench.hca.case import BUILDS
from verbena.testbench.mutation.designs import mutants_in
from verbena.testbench.suite import trials

_KINDS = {
    "hca": (lambda params: params, designs.hca_design, designs.load_hca),
    "switch": (lambda params: switch_beside(params, {}), designs.switch_design, designs.load_switch),
    "streamer": (lambda params: beside(params, {}), streamer_design, designs.load_streamer),
}
_BROAD = "mixed"


@dataclass(frozen=True)
class Target:
    kind: str
    build: str

    def __str__(self):
        return f"{self.kind} at {self.build}"

    def mutants(self):
        parameters, describe, _ = _KINDS[self.kind]
        return mutants_in(describe(parameters(BUILDS[self.build])))

    def load(self):
        parameters, _, load = _KINDS[self.kind]
        load(parameters(BUILDS[self.build]), False)

    @cache  # noqa: B019 - there are only a few targets
    def trials(self):
        """By name. Random traffic comes last, since it takes the longest to sift."""
        own = [trial for trial in trials() if (trial.design, trial.build) == (self.kind, self.build)]
        return {str(trial): trial for trial in sorted(own, key=lambda trial: _BROAD in trial.name)}


TARGETS = (
    *(Target("hca", build) for build in ("roce10", "ib10", "roce100", "tiny", "responder", "requester")),
    *(Target("switch", build) for build in ("ib10", "roce10", "roce100")),
    Target("streamer", "roce10"),
)


def choose(seed, count, targets=TARGETS):
    """Draws evenly from all the targets' mutants. Returns how many there are, and each target's share.

    The draw goes by names, so after an edit of the RTL most of it is the same.
    """
    held, elsewhere = {}, set()
    for target in targets:
        # The streamer has an HCA inside, of which it uses little.
        held[target] = target.mutants() - (elsewhere if target.kind == "streamer" else set())
        elsewhere |= held[target]
    drawn = sorted(elsewhere, key=lambda name: digest(str(seed), name))[:count]
    return len(elsewhere), {target: tuple(name for name in drawn if name in held[target]) for target in held}
