"""The completer's records overflow at a preset, where `corners.py` needs the tiny build."""

from verbena.models.spec.codes import Cause, WcStatus
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.corners import in_order, outstanding
from verbena.testbench.hca.cases.support import FLUSHED, WRITE, has_failed


@case(presets=NARROW, infiniband=False, model=False, watched=False)
def a_wqe_that_another_qp_evicts_and_that_cannot_be_read_again_fails_only_its_own(rig):
    """The model reads a WQE once, so the scoreboard cannot follow this."""
    end, peer = outstanding(rig, [WRITE] * 2)
    other, far = outstanding(rig, [WRITE] * rig.params.records)
    end.qp.sq.dma.fail()
    peer.ack(1)
    assert end.statuses(2) == [WcStatus.GENERAL_ERR, FLUSHED]
    has_failed(rig, end, Cause.SEND_ERROR)
    far.ack(rig.params.records - 1)
    in_order(other, rig.params.records)
