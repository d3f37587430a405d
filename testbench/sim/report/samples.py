"""Made-up results, for shapes and sizes that would take long to simulate."""

import math
import random
from collections import Counter
from itertools import count, pairwise

from verbena.sim.report.latency import PERCENTILES

STEP_NS = 12_500


def with_hosts(trunks, homes, each):
    """Pairs of names. Those of hosts start with h."""
    numbers = count()
    return [(f"h{next(numbers)}", home) for home in homes for _ in range(each)] + list(trunks)


def star(hosts):
    return with_hosts([], ["s0"], hosts)


def chain(switches, each, *, ring=False, trunks=1):
    names = [f"s{n}" for n in range(switches)]
    return with_hosts([*pairwise(names + names[:ring])] * trunks, names, each)


def torus(side, each):
    names = {(x, y): f"s{x}{y}" for x in range(side) for y in range(side)}
    trunks = [
        (name, names[(x + dx) % side, (y + 1 - dx) % side]) for (x, y), name in names.items() for dx in (0, 1)
    ]
    return with_hosts(trunks, names.values(), each)


def leaf_spine(leaves, spines, each):
    names = [f"leaf{n}" for n in range(leaves)]
    return with_hosts([(leaf, f"spine{n}") for leaf in names for n in range(spines)], names, each)


def fat_tree(k):
    """Its switches are listed across the pods, so that the layout has to sort them."""
    half, pods = range(k // 2), range(k)
    trunks = [(f"e{pod}{e}", f"a{pod}{a}") for e in half for a in half for pod in pods]
    trunks += [(f"a{pod}{a}", f"c{a}{c}") for c in half for a in half for pod in pods]
    return with_hosts(trunks, [f"e{pod}{e}" for e in half for pod in pods], k // 2)


TOPOLOGIES = {
    "pair": [("h0", "h1")],
    "star": star(5),
    "full-star": star(16),
    "dumbbell": chain(2, 3, trunks=2),
    "line": chain(4, 2),
    "long-line": chain(24, 2),
    "ring": chain(4, 1, ring=True),
    "long-ring": chain(48, 2, ring=True),
    "torus": torus(4, 4),
    "leaf-spine": leaf_spine(4, 2, 3),
    "fat-tree": fat_tree(4),
    "large-fat-tree": fat_tree(6),
    "large-leaf-spine": leaf_spine(16, 8, 8),
    "islands": [("h0", "s0"), ("h1", "s0"), ("h2", "s1"), ("h3", "h4")],
}


def results(pairs=TOPOLOGIES["star"], *, flows=4, steps=40, name=str, **changes):
    """An incast on Ethernet with something in every part of the page. `name` changes each piece of text."""
    rng, used = random.Random(0), Counter()
    kinds = {name(each): "host" if each[0] == "h" else "switch" for pair in pairs for each in pair}
    hosts = [each for each in kinds if kinds[each] == "host"]

    def end(device):
        used[device] += 1
        return {"device": name(device), "port": used[device]}

    links = [_link([end(one), end(other)], rng) for one, other in pairs]
    rows = [_flow(name(f"f{n}"), hosts[1 + n % (len(hosts) - 1)], hosts[0], rng) for n in range(flows)]
    duration_ns = (steps - 0.5) * STEP_NS
    return {
        **{key: name(key) for key in ("scenario", "description", "preset", "engine")},
        **dict.fromkeys(("drops", "retransmits", "seed", "wall_s"), 0),
        "pause_frames": 12, "pause_ns": 31_000.0, "ecn_marks": 1234, "cnps": 56, "jain_index": 0.987,
        "outcome": "completed", "reason": None, "deadlock_cycle": [], "notes": [], "managers": [],
        "hosts": len(hosts), "switches": len(kinds) - len(hosts), "links": len(links), "flows": flows,
        "link_layer": "ethernet",
        "parameters": {"hca": {"lanes": 3}},
        "flows_completed": flows,
        "duration_ns": duration_ns,
        "window": {"start_ns": duration_ns / 2, "end_ns": duration_ns, "steady": True},
        "devices": [{"name": each, "kind": kind} for each, kind in kinds.items()],
        "per_flow": rows,
        "per_link": links,
        "per_port": [port | {"counters": {"rx_frames": 7}} for link in links for port in link["ends"]],
        "recording": _recording(rows, links, steps, name, rng),
    } | changes  # fmt: skip


def _link(ends, rng):
    names = ["{device}:{port}".format(**end) for end in ends]
    ways = [
        {"sender": sender, "receiver": receiver, "packets": 100, "bytes": 400_000, "pause_frames": 0}
        | {"utilisation": rng.random() ** 3, "paused_ns": 900.0 * (rng.random() < 0.1)}
        for sender, receiver in (names, names[::-1])
    ]
    rest = {"rate": None, "gbps": 100.0, "delay_ns": 10.0, "up": True, "lost_packets": 0, "capture": None}
    return {"ends": ends, "directions": ways} | rest


def _flow(name, source, destination, rng):
    return {
        "name": name, "source": source, "destination": destination, "operation": "write", "error": None,
        "sl": None, "priority": 3, "vl": 1, "size": 65536, "count": 80, "messages": 80,
        "status": "completed", "finish_ns": 4e5, "goodput_gbps": 24.5, "steady_gbps": 24.25,
        "resent_packets": 0, "ecn_marks": 300, "cnps": 14,
        **dict(zip(PERCENTILES.values(), sorted(rng.uniform(2e4, 9e4) for _ in PERCENTILES), strict=True)),
    }  # fmt: skip


def _recording(flows, links, steps, name, rng):
    def wave(mean):
        phase = rng.uniform(0, math.tau)
        return [mean * (1 + 0.4 * math.sin(phase + 20 * n / steps) + rng.random() / 9) for n in range(steps)]

    def whole(mean):
        return [int(value) for value in wave(mean)]

    host, switch = links[0]["ends"]
    queue = switch | {"lane": 1, "kmin": None, "kmax": None, "limit": None, "lossless": True}
    pause = host | {"priority": 3, "by": switch, "frames": 6, "paused_ns": 15_500.0, "share": wave(0.5)}
    packet = {"flow": flows[0]["name"], "bytes": 4154, "marked": False, "label": name("RC_SEND_ONLY psn 17")}
    return {
        "step_ns": STEP_NS,
        "steps": steps,
        "goodput_gbps": wave(24 * len(flows)),
        "flows": [
            {"name": flow["name"], "goodput_gbps": wave(24), "rate_gbps": [None, *wave(26)[1:]]}
            | {"marks": whole(9), "cnps": whole(1)}
            for flow in flows[:32]
        ],
        "queues": [queue | {"side": "output", "bytes": whole(90e3), "kmin": 20480, "kmax": 204800}]
        + [
            queue | {"side": "input", "lane": n, "bytes": whole(30e3), "limit": whole(70e3)} for n in range(4)
        ],
        "pauses": [pause | {"intervals": [[5e3, 15e3], [1e5, 1.055e5]]}, pause | {"intervals": None}],
        "events": [{"at_ns": STEP_NS * steps / 4, "text": name("a link went down")}],
        "left_out": {"flows": len(flows[32:]), "queues": 0, "pauses": 0},
        "ladder": [
            packet
            | {"start_ns": 100.0 * n, "end_ns": 100.0 * n + 150, "kind": kind}
            | {"from": (host, switch)[n % 2]["device"], "to": (switch, host)[n % 2]["device"]}
            for n, kind in enumerate(("data", "ack", "data", "pause", "data", "resume", "request", "cnp"))
        ],
    }
