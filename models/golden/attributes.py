"""What the driver says about a QP."""

from dataclasses import dataclass

from verbena.models.spec.opcodes import MTU_BYTES


@dataclass(frozen=True)
class Attributes:
    """The fields of a QP record."""

    qpn: int
    state: int
    pd: int
    access: int
    lane: int
    sq_log: int
    rq_log: int
    send_cq: int
    recv_cq: int
    sq_ring: int
    rq_ring: int
    reply_ring: int
    dest_qpn: int
    mtu: int
    min_rnr_timer: int
    rq_psn: int
    max_dest_rd_atomic: int
    sq_psn: int
    max_rd_atomic: int
    timeout: int
    retry_cnt: int
    rnr_retry: int
    pkey: int
    traffic_class: int
    hop_limit: int
    udp_sport: int
    dest_mac: int
    dest_gid: int

    @property
    def mtu_bytes(self) -> int:
        return MTU_BYTES[self.mtu]

    @property
    def dest_ip(self) -> int:
        return self.dest_gid & 0xFFFF_FFFF
