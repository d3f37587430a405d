"""What a user asks of a QP, what the REQ and the REP then say, and the attributes that come of it."""

from typing import Any

from verbena.models.spec.cm import FAILOVER_UNSUPPORTED, Service
from verbena.models.spec.mad_subnet import MTU_CODES
from verbena.models.spec.opcodes import MTU_BYTES, PSN_BITS
from verbena.sim.cm.messages import Fields, Received
from verbena.sim.verbs import QP, QpState, QpType, VerbsError
from verbena.sim.verbs.attributes import Move
from verbena.sim.verbs.objects import opened

SERVICES = {QpType.RC: Service.RC, QpType.UC: Service.UC}
ACK_DELAY = 2
"""The code of the longest that the HCA takes to answer a request, 16 us."""
PARTITION = 0x7FFF

_FROM_PEER = ("ah_attr", "dest_qp_num", "sq_psn")


class Terms:
    """One side's. Making it changes nothing, and raises if the QP or an attribute will not do."""

    def __init__(self, qp: QP, attrs: dict[str, Any]) -> None:
        self.qp = opened(qp, QP)
        if qp.qp_type not in SERVICES:
            raise VerbsError(f"{qp!r} is {qp.qp_type.name}, and a connection needs RC or UC")
        if qp._attr.qp_state not in (QpState.RESET, QpState.INIT):
            qp._refuse("a connection needs RESET or INIT")
        if qp._on_reset:
            raise VerbsError(f"{qp!r} is already being connected")
        for name in _FROM_PEER:
            if name in attrs:
                raise VerbsError(f"{name} comes from the peer, so it cannot be given")
        self._move, self._attrs = Move(qp, QpState.INIT, attrs), attrs
        self.attr = self._move.attr
        self._psn = self.attr.rq_psn

    def given(self, name: str) -> bool:
        """Whether the user chose an attribute, now or with the move to INIT."""
        return name in self._attrs or getattr(self.attr, name) != getattr(self.qp._defaults, name)

    def begin(self) -> None:
        """Takes the QP to INIT."""
        self.qp._move(self._move)
        if not self.given("rq_psn"):
            self._psn = self.qp._node._random.getrandbits(PSN_BITS)

    def for_request(self, mtu: int) -> Fields:
        attr = self.attr
        return self._offer(attr.max_dest_rd_atomic, attr.max_rd_atomic) | {
            "service": SERVICES[self.qp.qp_type],
            "mtu": MTU_CODES[mtu],
            "pkey": attr.pkey,
            "retry_count": attr.retry_cnt,
            "ack_timeout": attr.timeout,
        }

    def for_reply(self, request: Received) -> Fields:
        resources = min(self.attr.max_dest_rd_atomic, request["initiator_depth"])
        depth = min(self.attr.max_rd_atomic, request["responder_resources"])
        failover = FAILOVER_UNSUPPORTED if request["alternate_path"] else 0
        return self._offer(resources, depth) | {"ack_delay": ACK_DELAY, "failover": failover}

    def after_request(self, request: Received, pkey: int) -> dict[str, Any]:
        """The attributes of the passive QP, but for its path."""
        asked = {"retry_cnt": request["retry_count"], "timeout": request["ack_timeout"], "pkey": pkey}
        followed = {name: value for name, value in asked.items() if not self.given(name)}
        return self._agreed(request) | followed | {"path_mtu": MTU_BYTES[request["mtu"]]}

    def after_reply(self, reply: Received, mtu: int) -> dict[str, Any]:
        """Those of the active QP. Its timeout must outlast the peer's delay, unless the user knows better."""
        timeout = self.attr.timeout
        if not self.given("timeout"):
            timeout = min(max(timeout, reply["ack_delay"] + 1), 31)
        return self._agreed(reply) | {"path_mtu": mtu, "timeout": timeout}

    def _offer(self, resources: int, depth: int) -> Fields:
        reliable = self.qp.qp_type is QpType.RC
        return {
            "qpn": self.qp.qp_num,
            "psn": self._psn,
            "responder_resources": resources * reliable,
            "initiator_depth": depth * reliable,
            "rnr_retry": self.attr.rnr_retry,
            "srq": self.qp.srq is not None,
            "flow_control": reliable and self.qp.srq is None,
        }

    def _agreed(self, theirs: Received) -> dict[str, Any]:
        return {
            "dest_qp_num": theirs["qpn"],
            "rq_psn": self._psn,
            "sq_psn": theirs["psn"],
            "max_dest_rd_atomic": min(self.attr.max_dest_rd_atomic, theirs["initiator_depth"]),
            "max_rd_atomic": min(self.attr.max_rd_atomic, theirs["responder_resources"]),
            "rnr_retry": theirs["rnr_retry"],
        }
