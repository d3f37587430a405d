"""One QP under attack, with the host's side of its rings and the state of its peer."""

from dataclasses import replace

from verbena.models.spec.codes import Access, QpState, QpType, WcStatus
from verbena.models.spec.opcodes import MULTICAST_QPN, Operation
from verbena.sim import verbs
from verbena.sim.host.memory import BUS_PAGE
from verbena.sim.verbs.addresses import gid_number, group_mac
from verbena.sim.verbs.types import QP0, QP1
from verbena.testbench.hca.ends import PSNS, QKEY, RawPeer
from verbena.testbench.hostile.frames import Route
from verbena.testbench.hostile.peer import Requests
from verbena.testbench.hostile.plots import Plot

DEPTH = 16
_LEAST_MTU = 256
_GROUP, _GROUP_LID = "ff12::1234", 0xC012
_REMOTE = Access.REMOTE_READ | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC


class RawCq(verbs.CQ):
    """Its entries are taken as they are, even those of work that the host never posted."""

    def drain(self):
        cqes = list(iter(self.ring.take, None))
        self.ring.release(len(cqes))
        return cqes

    def _purge(self, qp_num, shared):
        pass


class Flow:
    """`gid` is as for a `RawPeer`. `routes` are the ways to the QP, each with the QP number that it needs."""

    def __init__(self, arena, qp_type, gid, *, mtu=_LEAST_MTU, shared=False, qp_num=None):
        rig, choose = arena.rig, arena.choose
        self.arena, self.type, self.mtu, self._choose = arena, qp_type, mtu, choose
        self.wide = choose.random() < 0.6
        self.cq = RawCq(rig.a, 4 * DEPTH)
        options = {"pd": arena.pd, "qp_type": qp_type, "srq": arena.srq if shared else None, "qp_num": qp_num}
        size = max(3 * BUS_PAGE, 8 * mtu) + choose.randrange(BUS_PAGE)
        if choose.random() < 0.2:
            size += 16 * BUS_PAGE  # Its page list has several lines.
        self._end = rig.end(rig.a, size, DEPTH, self.cq, max_send_sge=4 if self.wide else 1, **options)
        self.qp, self.plot = self._end.qp, Plot(self._end.mr)
        self.peer_qpn = arena.new_peer_qpn()
        self._lane = choose.randrange(rig.params.lanes)
        self._ah = self.handle = None
        self.resting = 0
        """The rounds for which the host will post no send."""
        self._find_ways(gid)
        self.start()

    def start(self):
        """Takes the QP from RESET to RTS, or for now only to RTR, with new attributes."""
        choose, psn = self._choose, self._psn()
        attrs = {"path_mtu": self.mtu, "sq_psn": self._psn(), "qkey": QKEY} | self._path
        if self.type in (QpType.RC, QpType.UC):
            attrs |= {
                "dest_qp_num": self.peer_qpn,
                "rq_psn": psn,
                "timeout": choose.choice([0, 3, 3]),
                "retry_cnt": choose.choice([7, 7, 1]),
                "rnr_retry": choose.choice([7, 7, 1]),
                "max_rd_atomic": choose.choice([1, 4, 64]),
                "max_dest_rd_atomic": choose.choice([2, 16, 64, 64]),
                "qp_access_flags": _REMOTE if choose.random() < 0.95 else _REMOTE & choose.randrange(16),
            }
        self.state = QpState.RTS if choose.random() < 0.9 else QpState.RTR
        """As the driver last set it."""
        self._end.bring_up(self.state, **attrs)
        self.requests = Requests(self, choose, psn)
        self.failed, self.stalled = False, 0
        """The rounds for which its sends have not moved."""

    def restart(self):
        self.qp.modify(QpState.RESET)
        for cqe in self.cq.drain():
            if cqe["receive"] and self.qp.srq:
                self.arena.retire(self.qp.rq, cqe)
        self.start()

    def wander(self):
        """Now and then moves the QP on to RTS, or from there to SQD or ERR."""
        chance, choose = 0.01 if self.state is QpState.RTS else 0.3, self._choose
        if choose.random() < chance:
            states = [QpState.SQD, QpState.SQD, QpState.ERR] if self.state is QpState.RTS else [QpState.RTS]
            self.state = choose.choice(states)
            self.failed |= self.state is QpState.ERR
            try:
                self.qp.modify(self.state)
            except verbs.VerbsError:
                assert self.qp.query().qp_state in (QpState.SQE, QpState.ERR), (
                    f"{self.qp} refuses a legal move"
                )
                self.failed = True

    def is_due(self):
        """A QP has traffic the less often the longer its packets are."""
        return self._choose.randrange(self.mtu) < 2 * _LEAST_MTU

    def poll(self):
        for cqe in self.cq.drain():
            self.arena.retire(self.qp.rq if cqe["receive"] else self.qp.sq, cqe)
            if not cqe["receive"]:
                self.failed |= cqe["status"] != WcStatus.SUCCESS
                self.stalled = 0

    def close(self):
        for each in filter(None, (self.qp, self.cq, self._ah, self._end.mr)):
            each.close()

    def _psn(self):
        return self._choose.choice([self._choose.randrange(PSNS), PSNS - 1 - self._choose.randrange(8)])

    def _find_ways(self, gid):
        arena, infiniband = self.arena, self.arena.rig.params.infiniband
        connected = self.type in (QpType.RC, QpType.UC)
        lane = {"sl": self._lane, "vl": self._lane} if infiniband else {}
        if infiniband and self.qp.qp_num == QP0:
            lane["vl"] = 15
        peers = [RawPeer(self._end, arena.wire, 0, each) for each in ([gid] if connected else arena.gids)]
        packets = [peer.packet(Operation.SEND_ONLY, 0, **lane) for peer in peers]
        self.routes = [(Route(packet), self.qp.qp_num) for packet in packets]
        path = replace(peers[0].path, sl=self._lane) if infiniband else peers[0].path
        self._path = {"ah_attr": path} if connected else {"sl": self._lane} if infiniband else {}
        if not infiniband:
            self._path["lane"] = self._lane
        if self.type is QpType.UD or (self.type is QpType.RAW_PACKET and infiniband):
            self._ah = verbs.AH(arena.pd, path)
            self.handle = self._ah.handle
        if self.type is QpType.UD and self.qp.qp_num > QP1:
            self._join_group(packets)
        if self.type is QpType.RAW_PACKET:
            other = {"lnh": self._choose.randrange(2)} if infiniband else {"eth_ethertype": 0x88B5}
            self.routes = [(Route(packet.replace(**other)), 0) for packet in packets]
            arena.rig.a.steer_raw(self.qp)

    def _join_group(self, packets):
        self.qp.attach_mcast(_GROUP)
        gid = gid_number(_GROUP)
        for packet in packets:
            link = {"dlid": _GROUP_LID} if "lrh" in packet else {"eth_dst": group_mac(gid)}
            for header, name in (("grh", "dgid"), ("ipv6", "ipv6_dst")):
                if header in packet:
                    self.routes.append((Route(packet.replace(**link, **{name: gid})), MULTICAST_QPN))
