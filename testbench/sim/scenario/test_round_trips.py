"""Networks and flows drawn at random read back the same from every format that can hold them."""

import random

import pytest

from verbena.sim.scenario.loading import load
from verbena.testbench.sim.scenario.command import HEAD, ROCE_HEAD, ROCE_STAR, save

SPEEDS = {8: "SDR", 16: "DDR", 32: "QDR", 100: "EDR"}


def network(rng):
    """The devices' names, hosts first, and each link's two devices and its Gb/s."""
    hosts, switches = rng.randint(1, 6), rng.randint(1, 4)
    names = [f"{'h' if number < hosts else 's'}{number}" for number in range(hosts + switches)]
    pairs = [(host, hosts + rng.randrange(switches)) for host in range(hosts)]
    pairs += [
        (hosts + n, hosts + rng.randrange(n)) for n in range(1, switches) for _ in range(rng.randint(1, 2))
    ]
    rng.shuffle(pairs)
    return names[:hosts], names[hosts:], [(names[a], names[b], rng.choice(list(SPEEDS))) for a, b in pairs]


def as_toml(hosts, switches, links):
    rows = ", ".join(f'{{ ends = ["{a}", "{b}"], rate = "{gbps * 1000} Mb/s" }}' for a, b, gbps in links)
    return ROCE_HEAD + f"[topology]\nhosts = {hosts}\nswitches = {switches}\nlinks = [{rows}]", ""


def as_hpcc(hosts, switches, links):
    lines = [f"{len(hosts + switches)} {len(switches)} {len(links)}", " ".join(name[1:] for name in switches)]
    lines += [f"{a[1:]} {b[1:]} {gbps}Gbps 1us 0" for a, b, gbps in links]
    return ROCE_HEAD + '[topology]\nfile = "other"', "\n".join(lines)


def as_ibnetdiscover(hosts, switches, links):
    ports = {name: [] for name in hosts + switches}
    for a, b, gbps in links:
        numbers = {name: len(ports[name]) + 1 for name in (a, b)}
        for near, far in ((a, b), (b, a)):
            ports[near].append(f'[{numbers[near]}] "{far}"[{numbers[far]}] # lid 1 4x{SPEEDS[gbps]}')
    records = ([f'{"Ca" if name in hosts else "Switch"} 36 "{name}"', *rows] for name, rows in ports.items())
    return HEAD + '[topology]\nfile = "other"', "\n\n".join(map("\n".join, records))


@pytest.mark.parametrize("write", [as_toml, as_hpcc, as_ibnetdiscover])
def test_a_network_reads_back(write, tmp_path):
    for seed in range(15):
        hosts, switches, links = network(random.Random(seed))
        text, other = write(hosts, switches, links)
        save(tmp_path, other, "other")
        read = load(str(save(tmp_path, text))).topology
        assert (list(read.hosts), list(read.switches)) == (hosts, switches), seed
        found = [(sorted(end.device for end in link.ends), link.gbps) for link in read.links]
        assert sorted(found) == sorted((sorted(ends), gbps) for *ends, gbps in links), seed


FLOW_FILES = {
    "hpcc": ("{count}", "{0} {1} 3 100 {2} 0.{3:09}"),
    "conweave": ("{count}", "{0} {1} 3 {2} {3}e-9"),
    "htsim": ("Connections {count}", "{0}->{1} start {3}000 size {2}"),
    "toml": ("", '[[traffic]]\nfrom = {0}\nto = "h{1}"\nsize = "{2} B"\nstart = "{3}e-3 us"'),
}


@pytest.mark.parametrize("form", FLOW_FILES)
def test_flows_read_back(form, tmp_path):
    head, row = FLOW_FILES[form]
    for seed in range(15):
        rng = random.Random(seed)
        flows = [
            (*rng.sample(range(3), 2), rng.randint(1, 1 << rng.randrange(32)), rng.randrange(10**9))
            for _ in range(rng.randint(1, 6))
        ]
        text = "\n".join([head.format(count=len(flows)), *(row.format(*flow) for flow in flows)])
        if form != "toml":
            save(tmp_path, text, "other")
            text = '[[traffic]]\nfile = "other"'
        read = load(str(save(tmp_path, ROCE_STAR + text)))
        found = [
            (flow.source, flow.destination, flow.size, read.epoch_ns + flow.start_ns) for flow in read.flows
        ]
        assert found == [(f"h{a}", f"h{b}", size, start) for a, b, size, start in flows], seed
