"""A protocol checker for any RDMA design, which needs only the frames that cross its port.

>>> from verbena.models.wire import Framing, Packet
>>> monitor = Monitor(collect=True)
>>> monitor.sent(Packet.build(Framing.ROCE_V2_IPV4, 0x11, dest_qp=17, psn=5, syndrome=0x1F, msn=1))
>>> [violation.rule for violation in monitor.violations]
['ack-unreceived']
"""

from verbena.sim.monitor.monitor import Monitor
from verbena.sim.monitor.rules import RULES, ProtocolError, Violation
from verbena.sim.monitor.simulator import use_verilator

__all__ = ["RULES", "Monitor", "ProtocolError", "Violation", "use_verilator"]
