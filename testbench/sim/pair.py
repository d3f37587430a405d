"""Two connected nodes, for tests of the testbed and the verbs."""

import numpy as np

from verbena.sim import Testbed, verbs

ENGINES = ["model", "rtl"]
SMALL = "roce10"
"""The preset that simulates fastest."""


def ready(qp, **attrs):
    """Takes a QP that needs no peer to RTS."""
    qp.modify(verbs.QpState.INIT, **attrs)
    qp.modify(verbs.QpState.RTR)
    qp.modify(verbs.QpState.RTS)
    return qp


class Side:
    def __init__(self, node, **qp_options):
        self.node, self.pd, self.cq = node, verbs.PD(node), verbs.CQ(node, 16)
        self.mr = verbs.MR(self.pd, 8192)
        self.qp = verbs.QP(self.pd, self.cq, **{"max_send_wr": 16, "max_recv_wr": 16} | qp_options)

    def another(self, qp_type=verbs.QpType.RC, **options):
        """One more QP, in RESET."""
        return verbs.QP(self.pd, self.cq, qp_type=qp_type, **options)


class Pair:
    """`a`'s region holds a pattern, and `b`'s zeros."""

    def __init__(self, testbed=None, qp_options=None, **attrs):
        self.tb = testbed or Testbed()
        self.a, self.b = (Side(node, **qp_options or {}) for node in self.tb.nodes or self.tb.back_to_back())
        self.wire = self.a.node.wire
        self.a.mr.array[:] = np.arange(8192) % 251 + 1
        verbs.connect(self.a.qp, self.b.qp, **attrs)

    def another(self, qp_type=verbs.QpType.RC, srq=None, **attrs):
        """Two more connected QPs. `srq` is for the one on `b`."""
        qps = self.a.another(qp_type), self.b.another(qp_type, srq=srq)
        verbs.connect(*qps, **attrs)
        return qps

    def write(self, length=8, **fields):
        remote = {"remote_addr": self.b.mr.addr, "rkey": self.b.mr.rkey}
        return verbs.SendWR(verbs.WrOpcode.RDMA_WRITE, [self.a.mr.sge(0, length)], **remote | fields)

    def transfer(self, length):
        """One WRITE, which must succeed and leave the right bytes."""
        self.b.mr.array[:] = 0
        self.a.qp.post_send(self.write(length))
        assert [wc.status for wc in self.a.cq.wait()] == [verbs.WcStatus.SUCCESS]
        assert self.b.mr.array.tobytes() == self.a.mr.array[:length].tobytes().ljust(8192, b"\0")


def spy_on_writes(node):
    """The list to which the address and value of each later register write are added."""
    device, seen = node.driver.device, []
    write32 = device.write32
    device.write32 = lambda *write: (seen.append(write), write32(*write))
    return seen
