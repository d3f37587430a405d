"""Runs cases between a node, or the streamer, and the guest's Soft-RoCE device, with one boot for all."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from ipaddress import IPv6Address
from pathlib import Path
from typing import NamedTuple

from verbena.models.spec.presets import Parameters
from verbena.models.spec.streamer import StreamerParameters
from verbena.sim.errors import InputError, ToolError
from verbena.sim.generate.header import streamer_header
from verbena.sim.generate.streamer import HEADER, RECEIVER
from verbena.sim.interop.checks import Check, attempt, claim, expect
from verbena.sim.interop.linux import (
    host,
    image,
    losses,
    machine,
    nvme,
    pingpong,
    rping,
    streaming,
    transfers,
)
from verbena.sim.interop.linux.bridge import Bridge
from verbena.sim.interop.linux.scene import Network, Scene
from verbena.sim.interop.linux.suite import Outcome, judged, matching
from verbena.sim.interop.programs import ProgramError
from verbena.sim.node import Node
from verbena.sim.testbed import Testbed
from verbena.sim.verbs.addresses import gid_number

RECIPE = image.Recipe(
    "rxe",
    ("rdma_rxe", *nvme.MODULES),
    ("ibv_rc_pingpong", "rping"),
    (Path(__file__).with_name("probe.c"), RECEIVER),
    ((HEADER, streamer_header(StreamerParameters())),),
)

_ADDRESSES = {"ipv4": ("192.0.2.1", "192.0.2.2"), "ipv6": ("2001:db8::1", "2001:db8::2")}
"""The node's, and the guest's."""
_SET_UP = (
    "sysctl -w net.ipv6.conf.eth0.accept_dad=0 net.ipv6.conf.eth0.router_solicitations=0",
    "ip link set lo up",
    "ip link set eth0 mtu 4200 up",  # for a path MTU of 4,096
    f"ip address add {_ADDRESSES['ipv4'][1]}/24 dev eth0",
    f"ip address add {_ADDRESSES['ipv6'][1]}/64 dev eth0",
    "rdma link add rxe0 type rxe netdev eth0",
)
_GIDS = "/sys/class/infiniband/rxe0/ports/1/gids"
_MARK = ".verbena-interop-rxe"
_REFUSALS = (
    *("rx_malformed", "rx_ip_checksum_error", "rx_icrc_error", "rx_wrong_address", "rx_wrong_version"),
    *("rx_bad_header", "rx_pkey_error", "rx_qkey_error", "rx_wrong_peer", "rx_unreliable_drop"),
)
"""The node's counters of frames that a sound peer does not send."""


class Case(NamedTuple):
    play: Callable[[Scene], str]
    leads: bool
    version: str


def _cases(plays: dict[str, Callable[[Scene], str]], *roles: str) -> dict[str, Case]:
    return {
        f"{name}-{role}-{version}": Case(play, role == roles[0], version)
        for name, play in plays.items()
        for role in roles
        for version in _ADDRESSES
    }


CASES = {
    **_cases(transfers.CASES | losses.CASES, "requester", "responder"),
    **_cases({"pingpong": pingpong.run, "rping": rping.run}, "client", "server"),
    **_cases({"nvme": nvme.run}, "host", "target"),
}
"""Each is named for what it tries, the node's role, and the IP version."""


def chosen(patterns: Sequence[str], engine: str = "rtl") -> list[str]:
    known = [*CASES, *(streaming.CASES if engine == "rtl" else ())]
    return matching(patterns, known, f" on the engine {engine}")


def run(
    params: Parameters,
    engine: str,
    out: Path,
    names: Sequence[str],
    *,
    waves: Path | None = None,
    tell: Callable[[Check], None] = lambda check: None,
) -> Outcome:
    """Keeps a capture of each case, and the guest's logs, in `out`. `tell` hears of each case as it ends."""
    if params.infiniband:
        raise InputError("Soft-RoCE needs an Ethernet preset, such as roce100 or roce10")
    host.check()
    claim(out, _MARK, (*machine.LOGS, *(f"{name}.pcap" for name in (*CASES, *streaming.CASES))))
    guest, checks = image.build(RECIPE), []
    with Testbed(engine, params, waves=waves) as testbed:
        node = testbed.add_node(ip=_ADDRESSES["ipv4"][0])
        with machine.booted(guest, out) as linux:
            kernel, networks = _set_up(linux, node)
            bridge = Bridge(linux, testbed, node)
            for name in names:
                capture = out / f"{name}.pcap"
                if name in CASES:
                    play, leads, version = CASES[name]
                    stage = partial(Scene, linux, bridge, node, networks[version], leads)
                    case = partial(_play, play, stage, bridge, capture)
                else:  # These come last, and take the guest's wire over.
                    own_waves = waves and waves.with_suffix(f".{name}.fst")
                    case = partial(streaming.play, streaming.CASES[name], linux, params, capture, own_waves)
                checks.append(attempt(name, partial(_on_record, case, capture)))
                tell(checks[-1])
    return Outcome(kernel, checks)


def _set_up(linux: machine.Machine, node: Node) -> tuple[str, dict[str, Network]]:
    """Gives both their addresses. Neither is told the other's MAC address."""
    node.start_netdev()
    our_indices = {"ipv4": 0, "ipv6": node.add_gid(_ADDRESSES["ipv6"][0])}
    shell = linux.terminals[0]
    try:
        shell.run(" && ".join(_SET_UP))
        gids = [int(IPv6Address(line)) for line in shell.run(f"cat {_GIDS}/[0-7]")]
        (kernel,) = shell.run("uname -r -v")
    except ProgramError as error:
        raise ToolError(f"the guest has no Soft-RoCE device: {error}") from None
    return kernel, {
        version: Network(ours, theirs, our_indices[version], gids.index(gid_number(theirs)))
        for version, (ours, theirs) in _ADDRESSES.items()
    }


def _play(play: Callable[[Scene], str], stage: Callable[..., Scene], bridge: Bridge, capture: Path) -> str:
    with closing(bridge.wire.tap(capture)), closing(bridge.wire.tap()) as tap, ExitStack() as stack:
        stack.callback(bridge.settle)  # Or the next case would see the last frames of this one.
        scene = stage(tap, stack)
        before, faults_before = scene.node.counters(*_REFUSALS), len(scene.node.memory.faults)
        seen = play(scene)
    risen = [name for name, count in scene.node.counters(*_REFUSALS).items() if count != before[name]]
    expect(not risen, f"the node dropped frames as {' and '.join(risen)}")
    expect(not (faults := scene.node.memory.faults[faults_before:]), f"in host memory, {faults[:1]}")
    return seen


def _on_record(case: Callable[[], str], capture: Path) -> str:
    """The case's capture must be clean too."""
    seen = case()
    judged(capture)
    return seen
