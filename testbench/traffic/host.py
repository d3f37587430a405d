"""One node's side of the bench: what its QPs share, and the polling of its queues."""

from ipaddress import ip_address

from verbena.models.spec.codes import WcStatus
from verbena.models.spec.headers import Framing
from verbena.sim import verbs
from verbena.testbench.traffic.memory import Arena
from verbena.testbench.traffic.oracle import Total
from verbena.testbench.traffic.receives import Receives

_CQS = _SRQS = _TOTALS = 2
_FORMS = {
    Framing.ROCE_V2_IPV4: ("10.{index}.0.{host}", 2, "239.1.1.1"),
    Framing.ROCE_V2_IPV6: ("fd00:{index}::{host}", 2, "ff0e::2"),
    Framing.ROCE_V1: ("fe80::{index}:{host}", 1, "ff0e::1"),
    Framing.IB_GLOBAL: ("fec0::{index}:{host}", None, "ff12::1"),
    Framing.IB_LOCAL: (None, None, None),
}
"""The pattern of a GID, its RoCE version, and a multicast group."""
_GROUP_LID = 0xC123


class Address:
    """A GID entry, or on InfiniBand also the lack of one. Both nodes have the same kind at each index."""

    def __init__(self, node, number, index, framing, vlan):
        pattern, version, self.group = _FORMS[framing]
        self.node, self.framing = node, framing
        self.index = self.packed = None
        if pattern:
            self.index, text = index, pattern.format(index=index, host=number) if index else node.ip
            self.packed = ip_address(text).packed
            if index:
                assert node.add_gid(text, version=version, vlan=vlan) == index

    def group_path(self, sl):
        link = {"dlid": _GROUP_LID, "sl": sl} if self.node.params.infiniband else {}
        return verbs.AHAttr(dgid=self.group, sgid_index=self.index, **link)


class Host:
    def __init__(self, bench, node, number, networks, slots):
        self.bench, self.node, choose = bench, node, bench.random
        self.context = choose.choice([node, node.open_context()])
        self.pd = verbs.PD(self.context)
        self.arena = Arena(self.pd, choose, slots + _SRQS * bench.srq_size + _TOTALS, bench.largest_buffer)
        self.addresses = [Address(node, number, index, *each) for index, each in enumerate(networks)]
        self.cqs = [verbs.CQ(self.context, slots) for _ in range(_CQS)]
        self.srqs = [Receives(self, verbs.SRQ(self.pd, bench.srq_size), bench.srq_size) for _ in range(_SRQS)]
        self.totals = [Total(self.arena.word()) for _ in range(_TOTALS)]
        spare = min(bench.recipe.connections, node.params.regions // 4)
        self.windows = [self.arena.register(invalidatable=True) for _ in range(spare)]
        """Regions that are free to be used and then invalidated."""
        self.ends = {}
        self._owed, self._excused = set(), set()
        """The CQs that must, and that may, raise an event."""
        for cq in self.cqs:
            cq.req_notify(solicited_only=True)

    @property
    def has_news(self):
        return self.node.irq or any(cq.pending for cq in self.cqs)

    def poll(self):
        if self.node.irq:
            self.take_events()
        for cq in self.cqs:
            self._empty(cq)

    def take_events(self):
        while cq := self.node.get_cq_event():
            self._empty(cq)
            assert cq in self._excused | self._owed, f"{cq} raises an event with no solicited completion"
            self._owed.discard(cq)
            self._excused.discard(cq)
            cq.req_notify(solicited_only=True)
        while event := self.node.get_async_event():
            if event.event_type is not verbs.EventType.SRQ_LIMIT_REACHED and event.qp_num in self.ends:
                self.ends[event.qp_num].happened(event)

    def renew(self, window):
        window.renew()
        self.windows.append(window)

    def excuse(self, cq):
        """The CQ may have had completions that were removed unseen."""
        self._excused.add(cq)

    def finish(self):
        self.take_events()
        assert not self._owed, f"a CQ of {self.node} raises no event for a solicited completion"
        assert not self.node.memory.faults, f"{self.node}: {self.node.memory.faults[0]}"
        for total in self.totals:
            total.finish()
        self.arena.sweep()

    def _empty(self, cq):
        while cq.pending:
            for wc in cq.poll():
                if self.ends[wc.qp_num].completed(wc) or wc.status is not WcStatus.SUCCESS:
                    self._owed.add(cq)
