"""The public class."""

import logging
import sys
import weakref
import zlib
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from ipaddress import IPv6Address, ip_address
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any, Self, SupportsBytes

from verbena.models.spec.opcodes import ACK_TIMEOUT_UNIT_NS
from verbena.models.wire import CaptureWriter, Inspection, Link, Packet, Verdict, inspect
from verbena.models.wire.formats import MAX_WRITTEN_BYTES
from verbena.models.wire.parse import is_roce
from verbena.sim.errors import InputError
from verbena.sim.monitor.frames import frame_findings
from verbena.sim.monitor.port import Port
from verbena.sim.monitor.rules import RULES, Finding, ProtocolError, Violation
from verbena.sim.monitor.words import packet_text
from verbena.sim.pcap.addresses import Address, Lid

if TYPE_CHECKING:
    from verbena.sim.monitor.axis import Watcher

_FCS_BYTES = 4
_SHOWN_BYTES = 64
_LATEST_NS = 4e18
"""A capture counts seconds in 32 bits."""
_LOG = logging.getLogger("cocotb.verbena.monitor")

AnyFrame = bytes | bytearray | memoryview | SupportsBytes | Packet


class Monitor:
    """Judges what a design sends, in the light of what it has received. It drives nothing.

    link            "ethernet" or "infiniband".
    fcs             Ethernet frames end with an FCS, both ways.
    collect         Violations are kept for `finish` to raise. Otherwise the first raises `ProtocolError`.
    waive           The names of rules that are only counted, in `waived`.
    pcap            A file for both directions' frames.
    ack_timeout_ns  No QP of the design has a shorter ACK timeout. The longer, the more `rnr-wait` can tell.
    """

    def __init__(
        self,
        link: str | Link = "ethernet",
        *,
        fcs: bool = False,
        collect: bool = False,
        waive: str | Iterable[str] = (),
        pcap: str | PathLike[str] | None = None,
        ack_timeout_ns: float = 2 * ACK_TIMEOUT_UNIT_NS,
    ) -> None:
        try:
            self._link = Link(link)
        except ValueError:
            raise InputError(f"link is {link!r}; it must be 'ethernet' or 'infiniband'") from None
        if fcs and self._link is Link.INFINIBAND:
            raise InputError("fcs is for Ethernet; an InfiniBand packet ends with its VCRC")
        self._fcs, self._collect, self._waive = fcs, collect, _rule_names(waive)
        self._port = Port(self._waive, _duration("ack_timeout_ns", ack_timeout_ns))
        self.violations: list[Violation] = []
        self.waived: Counter[str] = Counter()
        self.counts: Counter[str] = Counter(sent=0, received=0, damaged=0, other=0)
        """RDMA frames `sent` and `received` intact, those received `damaged`, and all `other` frames."""
        self._time_ns, self._frames, self._finished = 0.0, 0, False
        self._watcher: Watcher | None = None
        self._writer = None if pcap is None else CaptureWriter(pcap, self._link)
        if self._writer:
            weakref.finalize(self, self._writer.close)

    def attach(
        self,
        dut: Any,
        clock: Any,
        *,
        tx: Any,
        rx: Any,
        rx_clock: Any = None,
        reset: Any = None,
        reset_level: int = 1,
        error_bit: int | None = None,
    ) -> Self:
        """Watches two AXI-Stream ports from a running cocotb test. `tx` is the one that the design drives.

        Each is a prefix of signals of `dut`, such as "m_axis", or any object with `tdata`, `tvalid`, `tlast`
        and perhaps `tkeep`, `tready` and `tuser`. `error_bit` is the bit of `tuser` that marks a bad frame
        on its last beat. While `reset` is at `reset_level`, every connection is forgotten.
        """
        if self._watcher:
            raise InputError("this monitor is already attached; give each port a monitor of its own")
        if not _in_simulation():
            raise InputError("attach needs a running cocotb test; without one, call sent and received")
        from verbena.sim.monitor.axis import Stream, Watcher  # Only this needs cocotb.

        streams = Stream(dut, tx, error_bit), Stream(dut, rx, error_bit)
        self._watcher = Watcher(self, *streams, clock, rx_clock, reset, reset_level)
        return self

    def sent(self, frame: AnyFrame, *, bad: bool = False, time_ns: float | None = None) -> None:
        """Takes a frame that the design has finished sending. One that it marked `bad` is not judged."""
        data, fcs_ok, found, label = self._take(frame, time_ns, "sent")
        findings = [] if fcs_ok else [Finding("fcs", "the FCS is wrong")]
        self.counts["sent" if found else "other"] += 1
        if bad or (found and not (found.packet and _is_legible(found.packet))):
            self._port.aborts += 1
        if bad:
            return
        if found:
            findings += frame_findings(found, data)
            if found.packet:
                findings += self._port.send(found.packet, self._time_ns)
        if findings:
            what = packet_text(found.packet) if found and found.packet else _hex(data)
            self._report(Violation(rule, self._time_ns, why, f"{label}: {what}") for rule, why in findings)

    def received(self, frame: AnyFrame, *, bad: bool = False, time_ns: float | None = None) -> None:
        """Takes a frame that has been given to the design whole. Nothing in it is a violation."""
        _, fcs_ok, found, label = self._take(frame, time_ns, "received")
        if not found:
            self.counts["other"] += 1
            return
        faults = {
            "an error mark": bad,
            "a bad FCS": not fcs_ok,
            "a bad VCRC": found.vcrc_ok is False,
            "a bad ICRC": found.icrc_ok is False,
        }
        fault = next((name for name, present in faults.items() if present), None)
        self.counts["damaged" if fault or not found.packet else "received"] += 1
        if found.packet and "bth" in found.packet:
            label += f" at {self._time_ns:,.0f} ns" + (f" with {fault}" if fault else "")
            # A design that is let off checking has had the packet, as far as the other rules go.
            damaged = bool(fault) and "ack-corrupt" not in self._waive
            plain = not fault and found.verdict is Verdict.GOOD
            self._port.receive(found.packet, label, self._time_ns, damaged=damaged, plain=plain)

    def forget(
        self, qp: int | None = None, peer_qp: int | None = None, *, peer: str | int | None = None
    ) -> None:
        """Says that the connection between the design's `qp` and `peer_qp` has ended, or else that all have.

        Call it once the design has sent that connection's last packet, and before either number is used
        again. `peer` is the other host's IP address, GID or LID.
        """
        if qp is None and peer_qp is None and peer is None:
            self._port.forget_all()
        elif isinstance(qp, int) and isinstance(peer_qp, int):
            self._port.forget(qp, peer_qp, None if peer is None else _address(peer))
        else:
            raise InputError(f"qp is {qp!r} and peer_qp is {peer_qp!r}; give both numbers, or no argument")

    def owed(self) -> list[Violation]:
        """What `finish` would find missing now. A test can run until there is nothing."""
        return [violation for violation in self._owed() if violation.rule not in self._waive]

    def finish(self) -> None:
        """Stops watching, and raises `ProtocolError` if there has been a violation or something is owed."""
        if not self._finished:
            owed = self._owed()
            self._stop()
            self._note(owed)
            if not self.counts["sent"] + self.counts["received"]:
                _LOG.warning("the monitor has seen no good RDMA frame on this %s port", self._link.value)
            if silent := self._port.silent_qps():
                qps = ", ".join(f"{qp:#x}" for qp in silent[:8])
                _LOG.warning(
                    "%d QPs have never answered, which is right only if not open: %s", len(silent), qps
                )
        if self.violations:
            raise ProtocolError(self.violations)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error:
            self._stop()
        else:
            self.finish()

    def _take(
        self, frame: AnyFrame, time_ns: float | None, way: str
    ) -> tuple[bytes, bool, Inspection | None, str]:
        """The frame less its FCS, whether that is right, its inspection if it is RDMA, and its label."""
        if self._finished:
            raise InputError("this monitor has finished")
        if not isinstance(frame, Packet | SupportsBytes | bytearray | memoryview):
            raise InputError(f"a frame must be bytes or a Packet, not {type(frame).__name__}")
        data, fcs_ok = frame.encode() if isinstance(frame, Packet) else bytes(frame), True
        if self._fcs and not isinstance(frame, Packet):
            data, fcs = data[:-_FCS_BYTES], data[-_FCS_BYTES:]
            fcs_ok = fcs == zlib.crc32(data).to_bytes(_FCS_BYTES, "little")
        self._time_ns = self._now_ns() if time_ns is None else _duration("time_ns", time_ns, most=_LATEST_NS)
        self._frames += 1
        if self._writer:
            self._writer.write(data[:MAX_WRITTEN_BYTES], round(self._time_ns))
        found = inspect(data, self._link)
        is_rdma = found.packet or self._link is Link.INFINIBAND or is_roce(data)
        return data, fcs_ok, found if is_rdma else None, f"frame {self._frames}, {way}"

    def _now_ns(self) -> float:
        return sys.modules["cocotb.simtime"].get_sim_time("ns") if _in_simulation() else self._time_ns

    def _owed(self) -> list[Violation]:
        now = self._now_ns()
        owed = [Violation("unanswered", now, debt.reason, debt.request.text) for debt in self._port.debts()]
        if self._watcher and (start := self._watcher.unfinished):
            owed.append(Violation("unfinished-frame", now, "a frame has had no tlast", _hex(start)))
        return owed

    def _unknown_bits(self, data: bytes, signal: str) -> None:
        """Takes a frame from the design in which X and Z have been read as 0."""
        self.sent(data, bad=True)
        where = f"frame {self._frames}, sent: {_hex(data)}"
        self._report([Violation("unknown-bits", self._time_ns, f"{signal} has an X or a Z", where)])

    def _note(self, violations: Iterable[Violation]) -> list[Violation]:
        start = len(self.violations)
        for violation in violations:
            if violation.rule in self._waive:
                self.waived[violation.rule] += 1
            else:
                self.violations.append(violation)
        return self.violations[start:]

    def _report(self, violations: Iterable[Violation]) -> None:
        new = self._note(violations)
        if new and not self._collect:
            self._close_capture()
            raise ProtocolError(new)
        for violation in new:
            _LOG.error("%s", violation)

    def _close_capture(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None

    def _stop(self) -> None:
        self._finished = True
        self._close_capture()
        if self._watcher:
            self._watcher.stop()


def _in_simulation() -> bool:
    return bool(getattr(sys.modules.get("cocotb"), "is_simulation", False))


def _is_legible(packet: Packet) -> bool:
    return "bth" not in packet or packet.opcode is not None


def _hex(data: bytes) -> str:
    return f"{len(data)} bytes, {data[:_SHOWN_BYTES].hex()}{'...' * (len(data) > _SHOWN_BYTES)}"


def _rule_names(waive: str | Iterable[str]) -> frozenset[str]:
    names = frozenset([waive] if isinstance(waive, str) else waive)
    for name in names - RULES.keys():
        near = get_close_matches(str(name), RULES, n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"the rules are {', '.join(RULES)}"
        raise InputError(f"there is no rule {name!r} to waive; {hint}")
    return names


def _duration(name: str, value: float, most: float = float("inf")) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= most:
        raise InputError(f"{name} is {value!r}; it must be a number of nanoseconds, from 0 up")
    return float(value)


def _address(peer: str | int) -> Address:
    if isinstance(peer, int):
        return Lid(peer)
    try:
        address = ip_address(peer)
    except ValueError:
        raise InputError(f"peer is {peer!r}; it must be an IP address, a GID or a LID") from None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address
