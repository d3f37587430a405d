"""OpenSM brings a fabric up, and what it and the diagnostics then do and say is checked."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory

from verbena.models.spec.mad import RATE_CODES, rate_code
from verbena.models.spec.port import PortState
from verbena.models.spec.presets import MAX_MTU, Parameters
from verbena.sim.errors import InputError
from verbena.sim.interop import diagnostics
from verbena.sim.interop.checks import Check, attempt, claim, expect
from verbena.sim.interop.fabric import MESSAGE_BYTES, Fabric, end, label, link
from verbena.sim.interop.ibsim import Server
from verbena.sim.interop.programs import Programs, check_installed
from verbena.sim.port import Port
from verbena.sim.subnet.manager import join_group, leave_group, query_path
from verbena.sim.testbed import Testbed

_TIMEOUT_NS = 5e6
"""While the fabric is idle, that is 100 s."""
_PATIENT = ("-t", 600_000)
"""The diagnostics' own timeout, in milliseconds of real time."""
_FILES = {
    # With no periodic sweep, only a trap tells of a change. The names hide this host's own files.
    "opensm.conf": "sweep_interval 0\nforce_log_flush TRUE\npartition_config_file partitions.conf\n"
    "qos_policy_file qos-policy.conf\nprefix_routes_file none\n",
    "partitions.conf": "Default=0x7fff : ALL=full;\n",
    "qos-policy.conf": "qos-ulps\ndefault : 0\nend-qos-ulps\n",
}
_GROUP = "ff12::1234"
_MARK = ".verbena-interop"
_OUTPUTS = ("opensm*.log", "opensm*.txt", "ibnetdiscover.txt", "iblinkinfo*.txt", "perfquery", "captures*")


def _expect_same(reported: Set[object], truth: Set[object]) -> None:
    faults = [f"reported, but not true: {each}" for each in reported - truth]
    faults += [f"not reported: {each}" for each in truth - reported]
    expect(not faults, "; ".join(sorted(faults)))


class _Trial:
    """Each check returns what it saw, or raises."""

    def __init__(self, fabric: Fabric, programs: Programs, opensm: Popen[bytes], log: Path) -> None:
        self._fabric, self._programs, self._opensm, self._log = fabric, programs, opensm, log

    def with_defaults(self) -> Iterator[Check]:
        yield (up := attempt("subnet up", self._subnet_up))
        if up.passed:
            yield attempt("ibnetdiscover", self._ibnetdiscover)
            yield attempt("iblinkinfo", self._iblinkinfo)
            yield attempt("RC transfer", self._transfer)
            yield attempt("path records", self._paths)
            yield attempt("multicast", self._multicast)
            yield attempt("perfquery", self._perfquery)
            yield attempt("counter reset", self._reset)
            yield attempt("reroute", self._reroute)
            yield attempt("log", self._clean_log)

    def with_qos(self) -> Check:
        return attempt("opensm -Q", self._quality_of_service)

    def _logged(self) -> str:
        return self._log.read_text(errors="replace")

    def _await(self, done: Callable[[], object], otherwise: str) -> None:
        self._programs.wait(lambda: self._opensm.poll() is not None or done(), otherwise)
        status = self._opensm.poll()
        expect(status is None, f"opensm ended with status {status}; see {self._log.stem}.txt")

    def _diagnose(self, output: str, name: str, *args: object) -> str:
        """From another node than OpenSM's."""
        return self._programs.run(self._fabric.nodes[1], output, name, *_PATIENT, *args)

    def _subnet_up(self) -> str:
        self._await(lambda: "SUBNET UP" in self._logged(), "the log has no SUBNET UP")
        for port in self._fabric.wired:
            expect((state := port.state) is PortState.ACTIVE, f"{port} is {state.name}")
        lids = {port.owner: end(port).lid for port in self._fabric.wired}
        expect(len(set(lids.values()) - {0}) == len(lids), f"the LIDs are {lids}")
        return f"{len(lids)} devices have LIDs, and {len(self._fabric.wired)} ports are Active"

    def _ibnetdiscover(self) -> str:
        reported = diagnostics.discovered(self._diagnose("ibnetdiscover.txt", "ibnetdiscover"))
        _expect_same(reported, set(map(link, self._fabric.wired)))
        return f"the names, GUIDs, LIDs, ports and rates of {len(self._fabric.wires)} links"

    def _iblinkinfo(self, output: str = "iblinkinfo.txt") -> str:
        reported = diagnostics.link_states(self._diagnose(output, "iblinkinfo", "--line"))
        _expect_same(reported, {(link(port), port.state.name) for port in self._fabric.ports})
        return f"the state, rate and peer of {len(reported)} ports"

    def _transfer(self, sl: int = 0) -> str:
        expect(not (faults := self._fabric.transfer(sl)), "; ".join(faults))
        return f"{MESSAGE_BYTES:,} bytes written and read back between each pair across the switches"

    def _paths(self) -> str:
        source, *others = self._fabric.nodes[1:]
        for node in others:
            path = query_path(source, dgid=node.gid)
            slowest = min(
                (wire.rate for wire in (source.wire, node.wire) if wire and wire.rate),
                key=lambda rate: rate.gbps,
            )
            truth = (source.lid, node.lid, MAX_MTU, rate_code(slowest))
            expect(
                (path.slid, path.dlid, path.mtu, RATE_CODES[path.gbps]) == truth, f"to {node} it gave {path}"
            )
        return f"the LIDs, MTU and rate of {len(others)} paths"

    def _multicast(self) -> str:
        # The first member sets the group's rate, and no slower one could join.
        group, *_ = (join_group(node, _GROUP) for node in reversed(self._fabric.nodes))
        # OpenSM answers a join before it writes the tables.
        self._await(lambda: self._fabric.multicast(group), "no datagram has reached each member once")
        for node in self._fabric.nodes:
            leave_group(node, _GROUP)
        return f"{len(self._fabric.nodes)} HCAs joined a group, got one copy each of a datagram, and left"

    def _perfquery(self) -> str:
        compared = 0
        for port in self._fabric.wired:
            compared += self._compare(port, diagnostics.COUNTERS | diagnostics.EXTENDED_COUNTERS, "")
            compared += self._compare(port, diagnostics.EXTENDED_COUNTERS, "-x")
        return f"{compared} counters agree with the registers"

    def _compare(self, port: Port, names: dict[str, str], option: str) -> int:
        """The query is itself traffic, so a counter may have any value that its register had meanwhile."""
        before = port.counters(*names.values())
        reported = self._query(port, option)
        after = port.counters(*names.values())
        for name, least in before.items():
            expect(
                least <= reported.get(name, -1) <= after[name],
                f"{name} of {port} is {reported.get(name)}, and not from {least} to {after[name]}",
            )
        return len(before)

    def _query(self, port: Port, option: str, prefix: str = "") -> dict[str, int]:
        output = f"perfquery/{prefix}{label(port)}{option}.txt"
        return diagnostics.counters(
            self._diagnose(output, "perfquery", *option.split(), end(port).lid, port.number)
        )

    def _reset(self) -> str:
        port, name = self._fabric.nodes[2].port, "port_rcv_data"
        before = port.counters(name)[name]
        self._query(port, "-R")
        count, most = self._query(port, "", "cleared-").get(name, -1), port.counters(name)[name] - before
        expect(0 < count <= most, f"{name} of {port} is {count}, and at most {most} came since the reset")
        return f"{name} of {port} went from {before} to {count}"

    def _reroute(self) -> str:
        trunk = self._fabric.trunks[0]

        def in_use() -> bool:
            return any(
                port.number in switch.routes.values()
                for switch, port in zip(self._fabric.switches, trunk.ends, strict=True)
            )

        expect(in_use(), "no route uses the link that was to be cut")
        sweeps = self._logged().count("SUBNET UP")
        trunk.cut()
        self._await(
            lambda: self._logged().count("SUBNET UP") > sweeps and not in_use(),
            "routes still use the cut link",
        )
        expect("num:128" in self._logged(), "the log has no trap 128")
        self._iblinkinfo("iblinkinfo-cut.txt")
        self._transfer()
        return "trap 128 told of a cut link, and the transfers ran over the other"

    def _clean_log(self) -> str:
        errors = [line for line in self._logged().splitlines() if " ERR " in line]
        expect(not errors, f"{self._log.name} has {len(errors)} errors: {''.join(errors[:1])}")
        return "OpenSM logged no error"

    def _quality_of_service(self) -> str:
        self._subnet_up()
        taps = [wire.tap() for wire in self._fabric.wires]
        self._transfer(sl=1)
        vls = {packet.lrh.vl for tap in taps for packet in tap.packets if packet.lrh.sl == 1}
        expect(vls == {1}, f"SL1 travelled on the VLs {sorted(vls)}")
        self._clean_log()
        return "with OpenSM's SL-to-VL and arbitration tables, transfers on SL1 ran on VL1"


@contextmanager
def _trial(params: Parameters, engine: str, out: Path, suffix: str, *options: str) -> Iterator[_Trial]:
    """A new fabric, with OpenSM running on its first node. `suffix` is for the names of its files."""
    (captures := out / f"captures{suffix}").mkdir(exist_ok=True)
    (log := out / f"opensm{suffix}.log").write_bytes(b"")
    with Testbed(engine, params) as testbed, Server(testbed) as server, TemporaryDirectory() as scratch:
        for name, text in _FILES.items():
            Path(scratch, name).write_text(text)
        fabric, programs = Fabric(testbed, captures), Programs(server, Path(scratch), out, _TIMEOUT_NS)
        command = ("opensm", "--config", "opensm.conf", "--log_file", str(log), *options)
        with programs.running(fabric.nodes[0], f"{log.stem}.txt", *command) as opensm:
            yield _Trial(fabric, programs, opensm, log)


def run(params: Parameters, engine: str, out: Path) -> list[Check]:
    """Keeps a capture of each link, and all that the programs wrote, in `out`."""
    if not params.infiniband:
        raise InputError("OpenSM needs an InfiniBand preset, such as ib10 or ib100")
    check_installed()
    out = out.absolute()
    claim(out, _MARK, _OUTPUTS)
    (out / "perfquery").mkdir(exist_ok=True)
    with _trial(params, engine, out, "") as trial:
        checks = list(trial.with_defaults())
    if checks[0].passed:
        with _trial(params, engine, out, "-qos", "-Q") as trial:
            checks.append(trial.with_qos())
    return checks
