"""Testbeds in the shapes of `graphs`, and ways to see from outside what a manager has done to them."""

import itertools

from verbena.models.spec.mad import Method, MgmtClass
from verbena.sim import Testbed, verbs
from verbena.sim.subnet import Mad
from verbena.testbench.sim.pair import ready

TWINS = [(0, 1), (0, 1)], [2, 2]
"""Two switches with two hosts each, joined by two links."""
SETTLE_NS = 60_000


class Net:
    """`trunks` are the wires between switches, on their lowest ports."""

    def __init__(self, cables, hosts, engine="model", seed=0, **switch):
        self.tb = tb = Testbed(engine, "ib10", seed=seed)
        self.switches = [tb.add_switch(**switch) for _ in hosts]
        free = [iter(each.ports) for each in self.switches]
        self.trunks = [tb.connect(next(free[a]), next(free[b])) for a, b in cables]
        self.hosts = [tb.add_node() for _ in range(sum(hosts))]
        homes = (number for number, count in enumerate(hosts) for _ in range(count))
        self.wires = self.trunks + [tb.connect(host, next(free[next(homes)])) for host in self.hosts]
        self._mailboxes = {}

    @property
    def lids(self):
        return [host.lid for host in self.hosts]

    @property
    def routes(self):
        return [dict(switch.routes) for switch in self.switches]

    def mailbox(self, host):
        if host not in self._mailboxes:
            self._mailboxes[host] = Mailbox(host)
        return self._mailboxes[host]

    def receivers(self, sender, qpn=None, **address):
        """Sends a datagram, and tells which other hosts got it, each as often as it did."""
        boxes = [self.mailbox(host) for host in self.hosts]
        self.mailbox(sender).send(verbs.MULTICAST_QPN if qpn is None else qpn, **address)
        self.tb.run(SETTLE_NS)
        return [box.host for box in boxes for _ in box.take() if box.host is not sender]

    def hearers(self, sender, group):
        """Every host listens, so only the switches decide."""
        for host in self.hosts:
            self.mailbox(host).attach(group.mgid)
        return self.receivers(sender, dlid=group.mlid, dgid=group.mgid)

    def check_all_pairs(self, hosts=None, lmc=0):
        """A datagram gets from each host to each LID of each other."""
        boxes = [self.mailbox(host) for host in hosts or self.hosts]
        for source, target in itertools.permutations(boxes, 2):
            for offset in range(1 << lmc):
                source.send(target.qp.qp_num, dlid=target.host.lid + offset)
        self.tb.run(SETTLE_NS)
        for target in boxes:
            expected = [(box.host.lid, n) for box in boxes if box is not target for n in range(1 << lmc)]
            assert sorted((wc.slid, wc.dlid_path_bits) for wc in target.take()) == sorted(expected)


class Mailbox:
    """A UD QP that always has receives."""

    def __init__(self, host):
        self.host, self._pd, self._sent, self._cq = host, verbs.PD(host), verbs.CQ(host), verbs.CQ(host)
        self._mr, self._groups = verbs.MR(self._pd, 64), set()
        self.qp = ready(verbs.QP(self._pd, self._sent, self._cq, qp_type=verbs.QpType.UD))
        self._offer(64)

    def attach(self, mgid):
        if mgid not in self._groups:
            self._groups.add(mgid)
            self.qp.attach_mcast(mgid)

    def send(self, qpn, **address):
        ah = verbs.AH(self._pd, verbs.AHAttr(**address))
        self.qp.post_send(verbs.SendWR(sg_list=[self._mr.sge(0, 8)], ah=ah, remote_qpn=qpn, remote_qkey=0))
        assert self._sent.wait()[0].status == verbs.WcStatus.SUCCESS

    def take(self):
        arrivals = self._cq.poll(64) if self._cq.pending else []
        self._offer(len(arrivals))
        return arrivals

    def _offer(self, count):
        for _ in range(count):
            self.qp.post_recv(verbs.RecvWR([self._mr.sge()]))


def mad_in(packet):
    """None unless it is for QP0 or QP1."""
    return Mad(bytes(packet.payload)) if packet.bth and packet.bth.dest_qp < 2 else None


def smps(tap):
    return [mad for mad in map(mad_in, tap.packets) if mad and mad.mgmt_class == MgmtClass.DIRECTED]


def is_trap(packet):
    return bool(mad := mad_in(packet)) and mad.method == Method.TRAP


def ask(host, mad, to=None):
    """The answer to any MAD."""
    answers = []
    host.firmware.request(mad, to, answers.append)
    host._clock.run_until(lambda: answers)
    return answers[0]
