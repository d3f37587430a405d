"""One run, from building the testbed to the results."""

import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from verbena.sim.errors import WaitError
from verbena.sim.host.driver import DeviceError
from verbena.sim.scenario.description import Link, Scenario
from verbena.sim.scenario.results import Outcome, Results
from verbena.sim.scenario.running import tally
from verbena.sim.scenario.running.fit import Fit
from verbena.sim.scenario.running.network import Network
from verbena.sim.scenario.running.traffic import Ending, Progress, Traffic
from verbena.sim.testbed import Testbed


def run(
    scenario: Scenario,
    fit: Fit,
    engine: str,
    *,
    captures: Mapping[Link, Path],
    waves: Path | None = None,
    progress: Progress = lambda messages, now_ns: None,
) -> Results:
    topology = scenario.topology
    results = Results(
        scenario=scenario.name,
        engine=engine,
        preset=scenario.preset,
        parameters={"hca": asdict(scenario.hca), "switch": asdict(fit.switch)},
        seed=scenario.seed,
        hosts=len(topology.hosts),
        switches=len(topology.switches),
        links=len(topology.links),
        flows=len(scenario.flows),
        per_flow=[tally.flow_before(flow, scenario.subnet) for flow in scenario.flows],
        notes=[*topology.notes, *fit.notes],
    )
    with Testbed(engine, scenario.hca, seed=scenario.seed, waves=waves) as testbed:
        try:
            network = Network(testbed, scenario, fit, captures)
            started_s = time.perf_counter()
            ending = _run(testbed, scenario, network, results, progress)
            results.wall_s = round(time.perf_counter() - started_s, 3)
            tally.links(results, network, captures)
        except DeviceError as error:
            ending = Ending(Outcome.FAILED, str(error))
    results.outcome, results.reason = ending.outcome, ending.reason
    results.deadlock = ending.outcome is Outcome.DEADLOCK
    results.deadlock_cycle = [{"device": end.device, "port": end.port, "vl": vl} for end, vl in ending.cycle]
    return results


def _run(
    testbed: Testbed, scenario: Scenario, network: Network, results: Results, progress: Progress
) -> Ending:
    try:
        network.bring_up()
        traffic = Traffic(testbed, scenario, network)
        traffic.connect()
    except WaitError as error:
        tally.ports(results, network, before={})
        return Ending(Outcome.SUBNET_DOWN, f"the subnet did not come up: {str(error).splitlines()[0]}")
    before = tally.counters(network)
    results.setup_ns = testbed.now_ns
    ending = traffic.run(progress)
    results.duration_ns = traffic.now_ns
    late = traffic.check_buffers() or next(
        (f"{t.flow.name}: {t.error}" for t in traffic.transfers if t.error), None
    )
    if late and ending.outcome is Outcome.COMPLETED:
        ending = replace(ending, outcome=Outcome.FAILED, reason=late)
    tally.flows(results, network.meters, traffic.transfers)
    tally.ports(results, network, before)
    return ending
