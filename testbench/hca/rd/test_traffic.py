"""One RD QP and three nodes on bad wires, the same with failures, resets and worse, and their oracle."""

import copy
import random
from collections import Counter
from dataclasses import replace

import pytest

from verbena.models.golden.rd.receiving import RdResponder
from verbena.models.golden.reliable import ReliableResponder
from verbena.models.spec.codes import WcStatus, WrOpcode
from verbena.sim import Testbed
from verbena.sim.host.bus import HostBus
from verbena.testbench.hca.rd.bench import Bench, Recipe
from verbena.testbench.hca.rd.case import NARROW, SEED, WIDE
from verbena.testbench.hca.rd.oracle import OK, RECEIVED, faults
from verbena.testbench.hca.rd.storm import Storm

PLAIN, UPSET = Recipe(60), Recipe(60, qps=3, upsets=0.15)
BUS = HostBus(latency_ns=300, stall=0.1, reorder=True)
thorough = pytest.mark.thorough


def play(engine, recipe, seed=1, params=NARROW, models=(), kind=Bench, bus=BUS):
    """With the usual seed, even a short run meets each kind of trouble."""
    options = {"bus": bus, "random_start": True} if engine == "rtl" else {}
    with Testbed(engine, params, seed=seed, **options) as tb:
        bench = kind(tb, recipe, models)
        found = list(faults(bench.run()))
        assert not found, "\n".join(found)
        bench.counters = sum((Counter(node.counters()) for node in tb.nodes), Counter())
        return bench


@pytest.mark.parametrize("engine", ["model", "rtl"])
def test_one_qp_exchanges_messages_with_three_nodes_under_loss_each_once_and_in_order(engine):
    bench = play(engine, PLAIN)
    messages, (hub,) = bench.record.messages, bench.hub.qps
    assert all(each.statuses == [OK] and hub.qp_num in (each.sender, each.receiver) for each in messages)
    assert len({each.context for each in bench.record.deliveries}) == 6
    for kind in range(3):
        assert sum(rule.hits for rule in bench.rules[kind::3])
    for name in ("local_ack_timeout_err", "packet_seq_err", "duplicate_request", "retransmitted_pkts"):
        assert bench.counters[name], name


@pytest.mark.parametrize(("engine", "models"), [("model", ()), ("rtl", (3,))], ids=["model", "rtl"])
def test_failures_and_resets_harm_only_what_they_must(engine, models):
    bench = play(engine, UPSET, models=models)
    assert set(bench.upsets) == {"faulty", "pause", "restart", "reconnect"}


@thorough
@pytest.mark.parametrize("seed", range(SEED + 1, SEED + 9))
@pytest.mark.parametrize("run", ["model", "rtl", "model_hub", "ib100"])
def test_long_runs(run, seed):
    recipe = Recipe(200, qps=1 + seed % 4, chance=0.01 * (seed % 3), upsets=0.1 * (seed % 8 > 0))
    engine, params = "model" if run == "model" else "rtl", WIDE if run == "ib100" else NARROW
    play(engine, recipe, seed, params, models=(0,) if run == "model_hub" else ())


def storm(run, seed):
    """The hosts share two nodes, which makes the most of each simulated cycle."""
    choose = random.Random(seed).choice
    homes = choose(((0, 1), (0, 1, 1), (0, 1, 1, 1), (0, 1, 0)))
    qps, chance, upsets = choose((1, 2, 4, 16)), choose((0, 0.01, 0.03)), choose((0.05, 0.2))
    recipe = Recipe(150, qps, chance, upsets, choose((600, 1100, 4500)), homes)
    latencies = {"latency_ns": choose((4, 100, 1000)), "write_latency_ns": choose((4, 1000, 4000))}
    bus = HostBus(**latencies, stall=choose((0, 0.1, 0.3)), reorder=choose((False, True)))
    engine, params = "model" if run == "model" else "rtl", WIDE if run == "ib100" else NARROW
    return play(engine, recipe, seed, params, kind=Storm, bus=bus)


@thorough
@pytest.mark.parametrize("seed", range(SEED, SEED + 4))
@pytest.mark.parametrize("run", ["model", "rtl", "ib100"])
def test_troubles_that_overlap_harm_only_what_they_must(run, seed):
    storm(run, seed)


@pytest.fixture(scope="module")
def record():
    return play("model", replace(PLAIN, qps=2)).record


def first(record, *opcodes):
    return next(each for each in record.messages if each.opcode in opcodes and each.data)


def swap(record, same_sender):
    """Two deliveries by one context change places."""
    found = record.deliveries
    for late, each in enumerate(found):
        early = max((n for n in range(late) if found[n].context == each.context), default=None)
        if early is not None and (found[early].sender == each.sender) == same_sender:
            found[early], found[late] = each, found[early]
            return


def alter(record, **fields):
    record.deliveries[0] = replace(record.deliveries[0], **fields)


LIES = {
    "was delivered 2 times": lambda r: r.deliveries.append(r.deliveries[-1]),
    "was delivered 0 times": lambda r: r.deliveries.pop(),
    "never sent": lambda r: alter(r, number=len(r.messages)),
    "with other bytes": lambda r: alter(r, data=r.deliveries[0].data + b"!"),
    "by another way": lambda r: alter(r, context=("elsewhere", 1)),
    "are out of order": lambda r: swap(r, True),
    "in another order than their sends": lambda r: swap(r, False),
    "the completions of QP": lambda r: r.completed.reverse(),
    "completed 0 times": lambda r: r.messages[0].statuses.clear(),
    "completed 2 times": lambda r: r.messages[0].statuses.append(OK),
    "completed with": lambda r: setattr(r.messages[0], "statuses", [WcStatus.RETRY_EXC_ERR]),
    "had to be refused": lambda r: first(r, *RECEIVED).may.clear(),
    "RDMA_READ, left": lambda r: setattr(first(r, WrOpcode.RDMA_READ), "found", b""),
    "ADD, left": lambda r: setattr(first(r, WrOpcode.ATOMIC_FETCH_AND_ADD), "found", b"\2" + bytes(7)),
}


@pytest.mark.parametrize("fault", LIES)
def test_the_oracle_refuses_a_falsified_record(record, fault):
    record = copy.deepcopy(record)
    LIES[fault](record)
    assert any(fault in each for each in faults(record))


def test_the_oracle_catches_a_responder_that_takes_a_duplicate_for_new(monkeypatch):
    def forgetful(self, outcome, view):
        if outcome.packet.opcode.first and outcome.packet.opcode.last and not self.under_way:
            self._in_sequence(outcome, view)
        else:
            ReliableResponder._duplicate(self, outcome, view)

    monkeypatch.setattr(RdResponder, "_duplicate", forgetful)
    with pytest.raises(AssertionError, match=r"was delivered 2 times|left other bytes"):
        play("model", replace(PLAIN, messages=150))
