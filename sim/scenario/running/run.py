"""One run, from building the testbed to the results."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from verbena.sim.errors import WaitError
from verbena.sim.host.driver import DeviceError
from verbena.sim.scenario.description import Link, Scenario, Subnet
from verbena.sim.scenario.results import Outcome, Results
from verbena.sim.scenario.running import tally
from verbena.sim.scenario.running.ethernet import EthernetNetwork
from verbena.sim.scenario.running.fit import Fit
from verbena.sim.scenario.running.infiniband import InfinibandNetwork
from verbena.sim.scenario.running.network import Network
from verbena.sim.scenario.running.traffic import Ending, Progress, Traffic
from verbena.sim.scenario.units import time_text
from verbena.sim.testbed import Testbed


def run(
    scenario: Scenario,
    fit: Fit,
    engine: str,
    *,
    captures: Mapping[Link, Path],
    waves: Path | None = None,
    progress: Progress = lambda messages, now_ns: None,
    tell: Callable[[str], None] = lambda note: None,
) -> Results:
    """`tell` gets each of the notes as soon as it is known."""
    topology, fabric = scenario.topology, scenario.fabric
    results = Results(
        scenario=scenario.name,
        description=scenario.description,
        engine=engine,
        preset=scenario.preset,
        link_layer="infiniband" if scenario.hca.infiniband else "ethernet",
        parameters={"hca": asdict(scenario.hca), "switch": asdict(fit.switch)},
        seed=scenario.seed,
        hosts=len(topology.hosts),
        switches=len(topology.switches),
        links=len(topology.links),
        flows=len(scenario.flows),
        devices=[
            {"name": name, "kind": "host" if name in topology.hosts else "switch"}
            for name in (*topology.hosts, *topology.switches)
        ],
        per_flow=[tally.flow_before(flow, scenario.hca.infiniband) for flow in scenario.flows],
    )

    def note(*texts: str) -> None:
        for text in texts:
            results.notes.append(text)
            tell(text)

    note(*topology.notes, *fit.notes)
    if engine == "model" and any(host.miss_limit for host in scenario.hosts.values()):
        note("translation takes no time in the model, so miss_limit does nothing; use --engine rtl")
    with Testbed(engine, scenario.hca, seed=scenario.seed, waves=waves) as testbed:
        try:
            network = (
                InfinibandNetwork(testbed, scenario, fabric, fit, captures)
                if isinstance(fabric, Subnet)
                else EthernetNetwork(testbed, scenario, fabric, fit, captures)
            )
            started_s = time.perf_counter()
            ending = _run(testbed, scenario, network, results, progress, note)
            results.wall_s = round(time.perf_counter() - started_s, 3)
            tally.links(results, network, captures)
        except DeviceError as error:
            ending = Ending(Outcome.FAILED, str(error))
    results.outcome, results.reason = ending.outcome, ending.reason
    results.deadlock = ending.outcome is Outcome.DEADLOCK
    results.deadlock_cycle = [{"device": end.device, "port": end.port, "vl": vl} for end, vl in ending.cycle]
    return results


def _run(
    testbed: Testbed,
    scenario: Scenario,
    network: Network,
    results: Results,
    progress: Progress,
    note: Callable[..., None],
) -> Ending:
    try:
        note(*network.bring_up())
        traffic = Traffic(testbed, scenario, network)
        traffic.connect()
    except WaitError as error:
        tally.ports(results, network, before={})
        return Ending(Outcome.SUBNET_DOWN, f"the subnet did not come up: {str(error).splitlines()[0]}")
    before = tally.counters(network)
    results.setup_ns = testbed.now_ns
    ending = traffic.run(progress)
    results.duration_ns = traffic.now_ns
    results.recording = traffic.recorder.finish(results.duration_ns)
    late = traffic.check_buffers() or next(
        (f"{t.flow.name}: {t.error}" for t in traffic.transfers if t.error), None
    )
    if late and ending.outcome is Outcome.COMPLETED:
        ending = replace(ending, outcome=Outcome.FAILED, reason=late)
    results.window, chosen_ns = network.meters.window(), scenario.window_ns
    if chosen_ns and chosen_ns[0] < results.duration_ns:
        results.window = network.meters.chosen_window(chosen_ns[0], min(chosen_ns[1], results.duration_ns))
    elif chosen_ns:
        note(f"the run ended at {time_text(results.duration_ns)}, before its [window], which is not used")
    tally.flows(results, network.meters, traffic.transfers)
    tally.ports(results, network, before)
    return ending
