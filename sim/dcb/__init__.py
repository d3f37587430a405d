"""Data centre bridging: traffic classes, the thresholds that make them lossless, ECN, DCQCN and DCBX."""

from verbena.sim.dcb.agent import Lldp, start_lldp
from verbena.sim.dcb.classes import Classes
from verbena.sim.dcb.dcqcn import Dcqcn, set_dcqcn
from verbena.sim.dcb.ports import LosslessWarning, set_classes, set_ecn, set_watchdogs
from verbena.sim.dcb.thresholds import Thresholds

__all__ = [
    "Classes",
    "Dcqcn",
    "Lldp",
    "LosslessWarning",
    "Thresholds",
    "set_classes",
    "set_dcqcn",
    "set_ecn",
    "set_watchdogs",
    "start_lldp",
]
