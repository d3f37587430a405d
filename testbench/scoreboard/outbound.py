"""Follows packets from the transmit buffer to the wire, or back to the port itself."""

from collections import deque
from dataclasses import dataclass

from verbena.models.golden.port import frame_of
from verbena.models.spec.registers import Command
from verbena.models.wire import difference, is_mac_control
from verbena.testbench.scoreboard.mismatch import mismatch, require
from verbena.testbench.scoreboard.watch import Watch
from verbena.testbench.scoreboard.world import Expected


@dataclass
class Issued:
    watch: Watch
    psn: int
    request: Expected | None
    """None for an answer, which is known only by its frame."""
    lost: bool
    ports: list | None
    """On InfiniBand, the settings that it may leave under."""
    lane: int
    cnps: list | None = None
    """If it is a CNP, the packets that it may be."""


def _require_way(looped, for_the_port):
    require(looped or not for_the_port, "a packet for the port itself goes to the wire")
    require(for_the_port or not looped, "a packet for another port is looped back")


class Outbound:
    def __init__(self, world, inbound):
        self._world, self._inbound = world, inbound
        self._issued = deque()

    def reply(self, watch, psn, looped, lost):
        port, qp = self._world.shared.port, watch.qp.attributes
        _require_way(looped, port.is_at(qp) and not port.bars(qp))
        if looped:
            frame = watch.responding.unseen_reply(psn)
            self._answered(watch, frame)
            self._inbound.looped(frame)
        else:
            self._queue(watch, psn, None, lost)

    def request(self, watch, expected, looped, echoed, lost):
        port, qp = self._world.shared.port, watch.qp.attributes
        _require_way(looped, not (port.reaches_wire(expected.packet) or port.bars(qp)))
        if not self._world.unsettled.is_running(Command.SET_ATTACHMENT):
            due = port.loops_back(qp, expected.packet)
            require(
                due == bool(looped or echoed), "a packet for a group is not echoed as its attachments say"
            )
        if self._world.congestion:
            self._world.congestion.sent(watch, len(expected.packet.payload))
        if looped or echoed:
            self._inbound.looped(self._world.unseen(expected))
        if not looped:
            self._queue(watch, expected.packet.bth.psn, expected, lost)

    def cnp(self, watch, looped):
        congestion = self._world.congestion
        require(congestion, "an InfiniBand port sends a CNP")
        _require_way(looped, self._world.shared.port.is_at(watch.qp.attributes))
        packets = congestion.issue_cnp(watch, after_a_frame=bool(self._issued))
        if looped:
            self._inbound.looped(packets[0].encode())
        else:
            self._issued.append(Issued(watch, 0, None, False, None, congestion.lane(), packets))

    def sent(self, frame, bad):
        """False for a pause frame, which the port makes by itself."""
        world = self._world
        if world.pauses and is_mac_control(frame) and not self._is_next(frame):
            world.pauses.frame_out(world.cycle, frame, bad)
            return False
        require(self._issued, "a frame is sent that was not issued")
        require(not bad, "a frame is sent marked as bad")
        issued = self._issued.popleft()
        watch, request = issued.watch, issued.request
        world.count("sent_pkts")
        if world.port:
            vl = request.packet.lrh.vl if request else None
            frame = world.port.sent(issued.ports, watch.qp.attributes, frame, vl)
        else:
            world.pauses.frame_out(world.cycle, frame, bad, issued.lane)
        if issued.cnps:
            if frame not in (each.encode() for each in issued.cnps):
                raise mismatch(f"{watch}'s CNP differs", difference(issued.cnps[0], frame))
        elif request is None:
            watch.responding.reply(frame)
            self._answered(watch, frame)
        elif lines := world.differences(request, frame):
            raise mismatch(f"{watch}'s request with PSN {issued.psn:#x} differs", lines)
        self._lose()
        return True

    def debt(self):
        return self._issued and "a packet that has been issued"

    def _is_next(self, frame):
        """A raw QP may send any frame."""
        request = self._issued[0].request if self._issued else None
        return request and frame_of(request.packet) == frame

    def _answered(self, watch, frame):
        if self._world.congestion:
            self._world.congestion.answered(watch, frame)

    def _queue(self, watch, psn, request, lost):
        port = self._world.port
        require(port or not lost, "a packet is kept off an Ethernet wire")
        self._issued.append(Issued(watch, psn, request, bool(lost), port and port.issue(), watch.qp.lane))
        self._lose()

    def _lose(self):
        """A packet that is kept off the wire has its turn after those issued before it."""
        while self._issued and self._issued[0].lost:
            issued = self._issued.popleft()
            watch, request = issued.watch, issued.request
            frame = frame_of(request.packet) if request else watch.responding.lost_reply(issued.psn)
            self._world.count("sent_pkts")
            self._world.port.lost(issued.ports, watch.qp.attributes, frame)
