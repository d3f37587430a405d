"""Steps that the cases against a raw peer share."""

from verbena.models.spec.codes import QpState, WcStatus
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.testbench.hca.cases.support import MTU, state
from verbena.testbench.hca.ends import PSNS

NO_EEC = WcStatus.INV_EEC_STATE_ERR
FULL = bytes(range(MTU))
ABORTED = WcStatus.REM_ABORT_ERR


def names(packet):
    return packet.rdeth.ee_context, packet.bth.dest_qp, packet.deth.src_qp, packet.deth.qkey


def sibling(site, peer, **options):
    return site.end(**options).aim(peer.eec, None, peer.QPN)


def can_send(end, peer, psn):
    """The EEC's next packet is a new message of this QP's."""
    end.write(8)
    peer.hears(f"WRITE_ONLY {psn}")
    peer.to(end).ack(psn)
    end.succeed()


def abandon(end, peer, psn):
    end.write(8)
    peer.hears(f"WRITE_ONLY {psn}")
    peer.nak(psn, Nak.REMOTE_ACCESS)
    assert end.statuses() == [WcStatus.REM_ACCESS_ERR]
    peer.hears(f"RESYNC {psn + 1}")
    end.resume()


def can_receive(peer, psn):
    peer.write(psn)
    peer.hears(f"ACK {psn % PSNS}")
    assert peer.eec.query().qp_state is state(peer.end) is QpState.RTS


def starts(peer, psn, wr_id=0):
    """A SEND takes a receive, and does not end."""
    peer.end.receive(wr_id=wr_id)
    peer.end.qp.query()
    peer.send(Op.SEND_FIRST, psn, payload=FULL, ack_req=1)
    peer.hears(f"ACK {psn}")
