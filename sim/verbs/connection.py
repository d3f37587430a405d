"""What a connection manager would do."""

from typing import Any

from verbena.models.spec.codes import QpState
from verbena.sim.verbs.qp import QP
from verbena.sim.verbs.types import AHAttr, VerbsError, checked

_PSNS = 1 << 24
_FROM_PEER = ("ah_attr", "dest_qp_num", "rq_psn", "sq_psn")


def connect(a: QP, b: QP, *, psn: int | None = None, traffic_class: int | None = None, **attrs: Any) -> None:
    """Takes two QPs from RESET or INIT to RTS, each the other's peer. Both get the `QPAttr` fields given.

    Both start at `psn`, or at seeded random PSNs. Given `lane` alone, the traffic class is the one that
    makes the peer receive on the same lane.
    """
    for name in _FROM_PEER:
        if name in attrs:
            raise VerbsError(f"connect sets {name} itself; give psn or traffic_class, or use QP.modify")
    if a.context is b.context:
        raise VerbsError(f"{a!r} and {b!r} are on one node, and the HCA has no loopback")
    for qp in (a, b):
        if qp._attr.qp_state not in (QpState.RESET, QpState.INIT):
            qp._refuse("connect needs RESET or INIT")
    if traffic_class is None:
        traffic_class = checked("lane", attrs.get("lane") or 0, 0, a.context.params.lanes - 1) % 8 << 5
    first = {
        qp: qp.context._random.randrange(_PSNS) if psn is None else checked("psn", psn, 0, _PSNS - 1)
        for qp in (a, b)
    }
    for qp, peer in ((a, b), (b, a)):
        path = AHAttr(dgid=peer.context.ip, dmac=peer.context.mac, traffic_class=traffic_class)
        # With every attribute given at once, the later moves change one word of the mailbox.
        qp.modify(
            QpState.INIT, ah_attr=path, dest_qp_num=peer.qp_num, sq_psn=first[qp], rq_psn=first[peer], **attrs
        )
        qp.modify(QpState.RTR)
        qp.modify(QpState.RTS)
