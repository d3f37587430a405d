"""What a case has behind each port of an InfiniBand switch."""

from collections import Counter

from verbena.models.golden.link.credits import MODULUS
from verbena.models.golden.link.packets import flow_control, is_link_packet
from verbena.models.spec.headers import FLOW_CONTROL
from verbena.models.spec.port import MAX_CREDITS, window
from verbena.testbench.switch import frames
from verbena.testbench.switch.base import BaseEnd, BaseHost, BasePeer

DROPS = {
    "inactive": "port_rcv_inactive",
    "errors": "port_rcv_errors",
    "overruns": "excessive_buffer_overrun_errors",
    "vl15": "VL15_dropped",
    "marked": "port_rcv_remote_physical_errors",
    "relay": "port_rcv_switch_relay_errors",
    "discards": "port_xmit_discards",
    "link_errors": "flow_control_errors",
}


class End(BaseEnd):
    """LID n is routed to port n, and `Host.lid` to port 0."""

    DROPS = DROPS

    def packet(self, to, size=90, vl=0, **lrh):
        """A new packet from here to an end or a LID. Its SL is its VL, unless it is given one."""
        return self.rig.packet(
            size, **{"slid": self.lid, "dlid": getattr(to, "lid", to), "sl": vl} | lrh, vl=vl
        )

    def stream(self, to, count, size=90, vl=0, **lrh):
        """Sends new packets, and returns them."""
        return self.send(*(self.packet(to, size, vl, **lrh) for _ in range(count)))

    def smps(self, to, count):
        return self.stream(to, count, frames.SMP_BYTES, 15)


class Host(End, BaseHost):
    lid = 40


class Peer(End, BasePeer):
    """With `credits` a partner runs the link. Else the case does, by hand."""

    def __init__(self, rig, number, *, credits=True, rate=None):
        super().__init__(rig, number)
        self.lid = number
        self.heard = {}
        """For each VL, the fields of the switch's last flow-control packet."""
        self._fctbs, self._abr, self._fccl = Counter(), Counter(), Counter()
        self.wire = rig.tb.open_wire(self.port, credits=credits, activate=False, rate=rate)
        self.wire._listen(self._see)
        self.by_hand = not credits
        self.port.activate()  # Only now, so that the flow-control packets which this causes are heard.

    @property
    def window(self):
        return window(self.rig.params.buffer_kib, self.port.vls)

    def credits(self, vl=0):
        """The blocks that the switch has offered and this end has not used."""
        return (self.heard[vl]["fccl"] - self._fctbs[vl]) % MODULUS

    def grant(self, vl=0, blocks=MAX_CREDITS):
        """By hand: lets the switch send so many blocks beyond those that have come."""
        self._fccl[vl] = self._abr[vl] + blocks
        self.announce(vl)

    def announce(self, vl=0, *, lost=0):
        """By hand: tells the switch of the blocks sent, and of `lost` more that it never got."""
        self.send(flow_control(vl, (self._fctbs[vl] + lost) % MODULUS, self._fccl[vl] % MODULUS))

    def mend(self, *, activate=True):
        """Brings a link that was down back. Its counters start again."""
        self.rig.settle()
        for counter in (self._fctbs, self._abr, self._fccl):
            counter.clear()
        self.port.configure(disabled=0)
        self.wire.mend()
        self.rig.settle()
        if activate:
            self.port.activate()
            self.rig.settle()

    def _see(self, sender, frame):
        inward = sender is None
        if not is_link_packet(frame.data):
            (self.sent if inward else self.arrived).append(frame)
            (self._fctbs if inward else self._abr)[frames.field(frame.data, "vl")] += frames.blocks(
                frame.data
            )
            self.rig.moved += 1
        elif not frame.bad:
            fields = FLOW_CONTROL.unpack(frame.data)
            if inward:
                self._fctbs[fields["vl"]] = fields["fctbs"]
            else:
                self.heard[fields["vl"]], self._abr[fields["vl"]] = fields, fields["fctbs"]
