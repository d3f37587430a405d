"""Why a run does not get on."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from verbena.models.fabric.compiled import NEVER, NONE, Table
from verbena.sim.scenario.fabric.network import Network
from verbena.sim.scenario.results import Outcome
from verbena.sim.scenario.running.endings import ETHERNET, INFINIBAND, Ending, Lane, blamed, deadlocked

LEAST_FUTILE_PACKETS = 1_000_000
_FUTILE_MESSAGES = 16
_SETTLING_NS = 20_000


def is_quiet(network: Network) -> bool:
    """Whether the wires have been still for so long that flow control has had its say."""
    w = network.w
    return bool(w.clock.now - w.clock.moved_at > 1000 * _SETTLING_NS + 2 * w.ports.rows.delay.max())


def is_futile(network: Network) -> bool:
    """Whether far more has been sent in vain than any retry could explain."""
    w, flows = network.w, network.w.flows.rows
    if w.clock.futile < LEAST_FUTILE_PACKETS:
        return False
    running = flows.started & ~flows.failed & (flows.completed < flows["count"])
    return bool(
        w.clock.futile
        > _FUTILE_MESSAGES * (flows.issued - flows.acked // flows.packets * flows.packets)[running].sum()
    )


def deadlock(network: Network) -> Ending | None:
    """Lanes that are blocked, each because its packets wait for the next, and the last for the first."""
    w, blocked = network.w, network.blocked()
    waits: TopologicalSorter[tuple[int, int]] = TopologicalSorter()
    for port, lane in np.argwhere(blocked & (network.graph.owners != NONE)[:, None]).tolist():
        for queue in _listed(w.queues, network.lanes[port, lane].head):
            for index in _listed(w.threads, w.queues[queue].head):
                item = w.items[index]
                if blocked[upstream := (int(network.graph.peers[item.port]), int(item.lane))]:
                    waits.add((port, lane), upstream)
    try:
        waits.prepare()
    except CycleError as error:
        words = INFINIBAND if w.rules.infiniband else ETHERNET
        return deadlocked(words, [_named(network, *each) for each in error.args[1][:-1]])
    return None


def _listed(table: Table[Any], index: int) -> Iterator[int]:
    while index != NONE:
        yield index
        index = table[index].next


def blame(network: Network, outcome: Outcome, headline: str, troubles: Mapping[str, list[str]]) -> Ending:
    """Adds what may explain it."""
    if outcome is not Outcome.INTERRUPTED and is_quiet(network) and (ending := deadlock(network)):
        return ending
    flows, words = network.w.flows.rows, INFINIBAND if network.w.rules.infiniband else ETHERNET
    names = [flow.name for flow in network.scenario.flows]
    facts = {
        "failed": [
            f"{names[number]} ({error(flows[number])})" for number in flows.failed.nonzero()[0].tolist()
        ],
        "unfinished": list(_unfinished(network)),
        **troubles,
        words.blocked: [
            words.name(_named(network, *each)) for each in np.argwhere(network.blocked()).tolist()
        ],
    }
    if outcome is Outcome.INTERRUPTED:
        del facts[words.blocked]
    return blamed(outcome, headline, facts)


def error(flow: np.record) -> str:
    return f"message {flow.answered} completed with RETRY_EXC_ERR"


def _unfinished(network: Network) -> Iterator[str]:
    rows = network.w.flows.rows
    columns = (rows.started, rows.completed, rows.posted, rows.timeout == NEVER, rows.resent)
    ended = (rows.failed | (rows.completed == rows["count"])).tolist()
    for flow, has_ended, *state in zip(
        network.scenario.flows, ended, *(each.tolist() for each in columns), strict=True
    ):
        started, completed, posted, patient, resent = state
        if not has_ended:
            text = f"{completed}{f' of {flow.count}' if flow.count else ''} messages"
            text += ", waiting for other flows" if posted == completed else ", with no ACK timeout" * patient
            text += f", {resent:,} packets resent" * bool(resent)
            yield f"{flow.name} ({text if started else 'not started'})"


def _named(network: Network, port: int, lane: int) -> Lane:
    return network.graph.ends[port], network.fit.lanes[lane % len(network.fit.lanes)]
