"""Refuses any DMA that the driver has not allowed.

It learns what is allowed from the commands on the register bus, and shares nothing with the RTL, the golden
model or the verbs but the tables of `models/spec/`.
"""

from collections import defaultdict
from dataclasses import dataclass

from verbena.models.spec import registers, rings
from verbena.models.spec.codes import Access, QpState, QpType, WcOpcode, WcStatus
from verbena.models.spec.registers import Command, Outcome
from verbena.sim.engines import Observer
from verbena.sim.host.memory import BUS_PAGE

_REMOTE_READS = Access.REMOTE_READ | Access.REMOTE_ATOMIC
_REMOTE_WRITES = Access.REMOTE_WRITE | Access.REMOTE_ATOMIC


class StrayError(AssertionError):
    """The HCA has touched memory that it had no right to."""


@dataclass(eq=False)
class Grant:
    """What one command lets the HCA use. `spans` are pairs of a bus address and a length."""

    kind: str
    fields: dict
    spans: list
    read: bool = True
    write: bool = False
    named: bool = False
    """Of a region: the HCA has read its key in a WQE."""


class DmaMonitor(Observer):
    """A right starts with the command that gives it, and ends with the command that takes it away.

    An invalidated region is gone once its completion is written.
    """

    def start(self, params, memory):
        self._params, self._memory = params, memory
        self._mailbox = [0] * registers.MAILBOX_WORDS
        self._entries = defaultdict(list)
        """The grants of each entry of the HCA's tables."""
        self._pages = defaultdict(list)
        """The first byte, the end and the grant of each span, by its page of the bus."""
        self._unnamed = {}
        """The regions that lack some remote right and have been in no WQE, by their keys' bytes."""
        self._running = None
        self.accesses = self.errors = self.last_cycle = 0
        self.rings_keep_still = True
        """If not, a ring cannot tell which key a LOCAL_INV had."""

    def register_write(self, cycle, address, value):
        word = (address - registers.MAILBOX.offset) // 4
        if self._running:
            return
        if 0 <= word < registers.MAILBOX_WORDS:
            self._mailbox[word] = value
        elif address == registers.COMMAND.offset:
            entry, grants = self._command(value, sum(part << 32 * n for n, part in enumerate(self._mailbox)))
            self._running = entry, grants
            self._give(entry, grants)

    def register_read(self, cycle, address, value):
        if address != registers.STATUS.offset or not self._running:
            return
        status = registers.STATUS.record.decode(value)
        if not status["busy"]:
            (entry, new), self._running = self._running, None
            old = [grant for grant in self._entries[entry] if grant not in new]
            self._take(entry, old if status["outcome"] == Outcome.OK else new)

    def dma_read(self, cycle, address, data, ok):
        """Reads are of whole beats, so each beat must hold a byte that may be read."""
        grant = self._allow(cycle, address, len(data), ok, write=False)
        if ok and self._unnamed and grant.kind in ("send ring", "receive ring"):
            for key in [key for key in self._unnamed if key in data]:
                self._unnamed.pop(key).named = True

    def dma_write(self, cycle, address, data, ok):
        grant = self._allow(cycle, address, len(data), ok, write=True)
        if ok and grant.kind == "CQ" and len(data) == rings.CQE.size:
            self._completed(rings.CQE.unpack(data))

    def is_registered(self, key):
        return any(
            grant.fields["key"] == key for grant in self._entries["region", key % self._params.regions]
        )

    def is_scratch(self, address):
        """Whether it is in a QP's copy of an SRQ's receive."""
        return any(grant.kind == "kept receive" for _, _, grant in self._pages[address // BUS_PAGE])

    # Accesses

    def _allow(self, cycle, address, length, ok, write):
        self.accesses, self.last_cycle = self.accesses + 1, cycle
        self.errors += not ok
        slack, reason = 0 if write else self._params.beat_bytes - 1, "is outside all that is registered"
        for start, end, grant in self._pages.get(address // BUS_PAGE, ()):
            if start - slack <= address and address + length <= end + slack:
                if not (objection := self._objection(grant, write)):
                    return grant
                reason = f"is in a {grant.kind} that {objection}"
        what = f"a {'write' if write else 'read'} of {length} bytes at {address:#x}"
        raise StrayError(f"cycle {cycle}: {what} {reason}")

    def _objection(self, grant, write):
        if not (grant.write if write else grant.read):
            return f"may not be {'written' if write else 'read'}"
        if grant.kind != "region":
            return None
        if not self._entries.get(("pd", grant.fields["pd"])):
            return "is of a protection domain without a QP"
        if not (grant.named or grant.fields["access"] & int(_REMOTE_WRITES if write else _REMOTE_READS)):
            return "gives peers no such right, and that no WQE has named"
        return None

    def _completed(self, cqe):
        if cqe["status"] != WcStatus.SUCCESS:
            return
        if cqe["receive"] and cqe["with_inv"]:
            self._invalidated(cqe["imm"])
        elif not cqe["receive"] and cqe["opcode"] == WcOpcode.LOCAL_INV and self.rings_keep_still:
            self._invalidated(self._wqe(cqe["qpn"], cqe["index"])["imm"])

    def _wqe(self, qpn, index):
        qp = self._entries["qp", qpn % self._params.qps][0].fields
        end = (index % (1 << qp["sq_log"]) + 1) * (rings.SLOT_BYTES << qp["wide"])
        mapping, offset = self._memory.locate(qp["sq_ring"] + end - rings.SLOT_BYTES)
        return rings.SEND_WQE.unpack(mapping.array.data[offset:])

    def _invalidated(self, key):
        entry = "region", key % self._params.regions
        self._take(entry, [grant for grant in self._entries[entry] if grant.fields["key"] == key])

    # Commands

    def _command(self, command, mailbox):
        """The entry that it changes, and the grants that it gives."""
        match command:
            case Command.MODIFY_QP:
                qp = registers.QP.decode(mailbox)
                return ("qp", qp["qpn"] % self._params.qps), _qp(qp)
            case Command.SET_REGION:
                region = registers.REGION.decode(mailbox)
                return ("region", region["key"] % self._params.regions), self._region(region)
            case Command.SET_CQ:
                cq = registers.CQ.decode(mailbox)
                spans = [(cq["ring"], rings.CQE.size << cq["size_log"])]
                return ("cq", cq["cqn"]), [Grant("CQ", cq, spans, read=False, write=True)] * cq["valid"]
            case Command.SET_SRQ:
                srq = registers.SRQ.decode(mailbox)
                spans = [(srq["ring"], rings.SLOT_BYTES << srq["size_log"])]
                return ("srq", srq["srqn"]), [Grant("receive ring", srq, spans)] * srq["valid"]
        return None, []

    def _region(self, region):
        if not (region["valid"] and region["length"]):
            return []
        page = 1 << rings.PAGE_SHIFTS[region["huge"]]
        start = region["start"] % page
        end = start + region["length"]
        count = -(-end // page)
        mapping, offset = self._memory.locate(region["page_list"])
        bases = mapping.array[offset:][: count * rings.PAGE_ENTRY_BYTES].view("<u8").tolist()
        spans = []
        for number, base in enumerate(bases):
            first, last = max(start - number * page, 0), min(end - number * page, page)
            spans.append((base + first, last - first))
        lines = -(-count * rings.PAGE_ENTRY_BYTES // rings.PAGE_LINE_BYTES)
        return [
            Grant("region", region, spans, write=bool(region["access"] & Access.LOCAL_WRITE)),
            Grant("page list", region, [(region["page_list"], lines * rings.PAGE_LINE_BYTES)]),
        ]

    def _give(self, entry, grants):
        for grant in grants:
            for each in (entry, *_domains(grant)):
                self._entries[each].append(grant)
            for start, end in _by_page(grant.spans):
                self._pages[start // BUS_PAGE].append((start, end, grant))
            access = Access(grant.fields["access"]) if grant.kind == "region" else None
            if access is not None and not (access & _REMOTE_READS and access & _REMOTE_WRITES):
                self._unnamed[_key_bytes(grant)] = grant

    def _take(self, entry, grants):
        for grant in grants:
            for each in (entry, *_domains(grant)):
                if grant in self._entries[each]:
                    self._entries[each].remove(grant)
            for start, _ in _by_page(grant.spans):
                page = start // BUS_PAGE
                self._pages[page] = [span for span in self._pages[page] if span[2] is not grant]
            if grant.kind == "region" and self._unnamed.get(_key_bytes(grant)) is grant:
                del self._unnamed[_key_bytes(grant)]


def _qp(qp):
    """The send ring comes first."""
    if qp["state"] == QpState.RESET:
        return []
    grants = [Grant("send ring", qp, [(qp["sq_ring"], rings.SLOT_BYTES << qp["wide"] << qp["sq_log"])])]
    if qp["shared"]:
        grants.append(Grant("kept receive", qp, [(qp["rq_ring"], rings.SLOT_BYTES)], write=True))
    else:
        grants.append(Grant("receive ring", qp, [(qp["rq_ring"], rings.SLOT_BYTES << qp["rq_log"])]))
    if qp["type"] == QpType.RC:
        grants.append(Grant("reply ring", qp, [(qp["reply_ring"], rings.REPLY_RING_BYTES)], write=True))
    return grants


def _domains(grant):
    """A QP's send ring stands for its use of its protection domains."""
    return {("pd", grant.fields["pd"]), ("pd", grant.fields["recv_pd"])} if grant.kind == "send ring" else ()


def _key_bytes(grant):
    return grant.fields["key"].to_bytes(4, "little")


def _by_page(spans):
    for start, length in spans:
        for page in range(start - start % BUS_PAGE, start + length, BUS_PAGE):
            yield max(page, start), min(page + BUS_PAGE, start + length)
