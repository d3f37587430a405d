"""One port's link layer: its state, its checks, its credits and its registers."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

from verbena.models.golden.clock import Clock
from verbena.models.golden.link import packets
from verbena.models.golden.link.arbiter import Arbiter, Choice
from verbena.models.golden.link.credits import CreditReceiver, CreditSender
from verbena.models.golden.link.packets import blocks, claimed_size, lrh_of
from verbena.models.golden.link.schedule import Schedule
from verbena.models.spec import port as p
from verbena.models.spec.limits import VL_COUNTS
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.port import MANAGEMENT_VL, FlowOp, PortState
from verbena.models.spec.presets import MAX_MTU
from verbena.models.spec.register import Register
from verbena.models.wire import Header

NO_ROOM = ("excessive_buffer_overrun_errors", "VL15_dropped")
_COUNTER_NAMES = tuple(p.PORT_COUNTERS)
_MOVES = {PortState.INIT: PortState.ARMED, PortState.ARMED: PortState.ACTIVE}


class Arrival(NamedTuple):
    """What became of a data packet."""

    vl: int
    blocks: int
    """What it takes of its VL's buffer, until `release`. 0 if it was dropped at its first beat."""
    fault: str | None
    """The counter of the check that it failed, or "down", which has none."""


def first_beat_fault(frame: bytes, state: PortState, vls: int) -> str | None:
    """The checks that come before the one for room."""
    vl = lrh_of(frame).vl
    if state is PortState.DOWN:
        return "down"
    if state is PortState.INIT and vl != MANAGEMENT_VL:
        return "port_rcv_inactive"
    return None if packets.has_sound_lrh(frame) and (vl < vls or vl == MANAGEMENT_VL) else "port_rcv_errors"


def last_beat_fault(frame: bytes, bad: bool) -> str | None:
    if bad:
        return "port_rcv_remote_physical_errors"
    whole = len(frame) == claimed_size(lrh_of(frame))
    return None if whole and packets.is_sealed(frame) else "port_rcv_errors"


def counts_of(frame: bytes, fault: str | None) -> dict[str, int]:
    """What an arrival adds to the counters."""
    if fault is None:
        return {"port_rcv_packets": 1, "port_rcv_data": lrh_of(frame).pkt_len}
    return {fault: 1} if fault in p.PORT_COUNTERS else {}


class LinkLayer:
    """`window` gives each data VL's blocks, for the number of VLs in use."""

    has_flow_control = True

    def __init__(self, lanes: int, window: Callable[[int], int], clock: Clock) -> None:
        self.lanes, self._window = lanes, window
        self.on_state: list[Callable[[PortState], None]] = []
        """Each is told of every state entered."""
        self.state, self.vls = PortState.DOWN, lanes
        self.control = p.PORT_CONTROL.record.decode(0)
        self.counters: Counter[str] = Counter()
        self.arbiter = Arbiter(lanes)
        self.senders = [CreditSender() for _ in range(lanes)]
        self.receivers = {vl: CreditReceiver(window(lanes)) for vl in range(lanes)}
        self.receivers[MANAGEMENT_VL] = CreditReceiver(p.MANAGEMENT_BLOCKS)
        self._schedule = Schedule(clock)
        self._trained = False

    # Port states

    @property
    def enabled(self) -> bool:
        return not self.control["disabled"]

    def set_link(self, up: bool) -> None:
        self._trained = up
        if not (up and self.enabled):
            self.enter(PortState.DOWN)
        elif self.state is PortState.DOWN:
            self.enter(PortState.INIT)

    def enter(self, state: PortState) -> None:
        if state is self.state:
            return
        self.state = state
        if state is PortState.DOWN:
            self.counters["link_downed"] += 1
            self.senders = [CreditSender() for _ in range(self.lanes)]
            for receiver in self.receivers.values():
                receiver.abr = 0
        self._share_buffer()
        self._schedule.restart(self.vls)
        for tell in self.on_state:
            tell(state)

    def _share_buffer(self) -> None:
        wanted = self.control["vls"]
        vls = min(wanted, self.lanes) if wanted in VL_COUNTS else self.lanes
        if self.state <= PortState.INIT and vls != self.vls:
            self.vls = vls
            for vl in range(self.lanes):
                self.receivers[vl].window = self._window(vls)
            self._check_shares()
            self._schedule.restart(vls)

    def _check_shares(self) -> None:
        data = [self.receivers[vl] for vl in range(self.lanes)]
        exceeded = any(each.used > (each.window if vl < self.vls else 0) for vl, each in enumerate(data))
        for each in data:
            each.closed = exceeded

    # Packets that arrive

    def receive(self, frame: bytes, bad: bool = False) -> Arrival:
        """A data packet arrives. If it is stored, the caller must `release` it."""
        lrh, stored = lrh_of(frame), 0
        fault = first_beat_fault(frame, self.state, self.vls)
        if fault is None and blocks(claimed_size(lrh)) > self.receivers[lrh.vl].free:
            fault = NO_ROOM[lrh.vl == MANAGEMENT_VL]
        if fault is None:
            stored = blocks(min(len(frame), claimed_size(lrh)))
            self.receivers[lrh.vl].store(stored)
            fault = last_beat_fault(frame, bad)
        self.counters.update(counts_of(frame, fault))
        if fault is None and self.state is PortState.ARMED and lrh.vl != MANAGEMENT_VL:
            self.enter(PortState.ACTIVE)
        return Arrival(lrh.vl, stored, fault)

    def release(self, arrival: Arrival) -> None:
        if arrival.blocks:
            self.receivers[arrival.vl].release(arrival.blocks)
            if self.receivers[0].closed:
                self._check_shares()

    # Packets that leave

    @property
    def largest(self) -> int:
        """The bytes of the largest packet that the neighbour takes."""
        return MTU_BYTES.get(self.control["mtu"], MAX_MTU) + p.MAX_OVERHEAD_BYTES

    def carries(self, vl: int, size: int = 0) -> bool:
        """Whether a packet may be sent, now or once it has credit. Any other is to be discarded."""
        if vl == MANAGEMENT_VL:
            return self.state is not PortState.DOWN and size <= self.largest
        return self.state is PortState.ACTIVE and vl < self.vls and size <= self.largest

    def has_credit(self, vl: int) -> bool:
        return not self.has_flow_control or self.senders[vl].credits >= blocks(self.largest)

    def choose(self, waiting: Collection[int]) -> tuple[int, Choice | None] | None:
        """Of the VLs that have a packet, the one that is to send, and the arbiter's part in that."""
        if MANAGEMENT_VL in waiting:
            return MANAGEMENT_VL, None
        choice = self.arbiter.choose([vl for vl in waiting if self.has_credit(vl)]) if waiting else None
        return (choice.vl, choice) if choice else None

    def send(self, frame: bytes, choice: Choice | None = None) -> None:
        lrh = lrh_of(frame)
        size = blocks(claimed_size(lrh))
        if choice:
            self.arbiter.charge(choice, size)
        if lrh.vl != MANAGEMENT_VL:
            self.senders[lrh.vl].send(size)
        self.count_departure(frame)

    def count_departure(self, frame: bytes) -> None:
        self.counters["port_xmit_packets"] += 1
        self.counters["port_xmit_data"] += lrh_of(frame).pkt_len

    # Flow-control packets

    def obey(self, frame: bytes, bad: bool = False) -> Header | None:
        """A link packet arrives. If it is obeyed, these are its fields."""
        if self.state is PortState.DOWN:
            return None
        update = None if bad else packets.flow_control_of(frame)
        if update is None:
            self.counters["flow_control_errors"] += 1
        if update is None or update.vl >= self.vls:
            return None
        self.counters["flow_control_received"] += 1
        self.senders[update.vl].fccl, self.receivers[update.vl].abr = update.fccl, update.fctbs
        return update

    def flow_control(self) -> bytes | None:
        """The flow-control packet that is due, if one is. It goes before any other packet."""
        vl = self._schedule.take(self._in_use) if self._gives_credits else None
        if vl is None:
            return None
        self.counters["flow_control_sent"] += 1
        op = FlowOp.INIT if self.state is PortState.INIT else FlowOp.NORMAL
        return packets.flow_control(vl, self.senders[vl].fctbs, self.receivers[vl].advertise(), op)

    @property
    def deadline_ns(self) -> float | None:
        """When a flow-control packet will next fall due, repeats aside."""
        return self._schedule.deadline_ns(self._in_use) if self._gives_credits else None

    @property
    def _gives_credits(self) -> bool:
        return self.has_flow_control and self.state is not PortState.DOWN

    @property
    def _in_use(self) -> list[CreditReceiver]:
        return [self.receivers[vl] for vl in range(self.vls)]

    # Registers

    def read(self, register: Register | None, word: int) -> int:
        match register:
            case p.PORT_STATUS:
                return p.PORT_STATUS.record.encode(state=self.state, vls=self.vls)
            case p.PORT_CONTROL:
                return p.PORT_CONTROL.record.encode(**self.control)
            case p.PORT_COUNTER:
                return self.counters[_COUNTER_NAMES[word]] % (1 << 32)
        return 0

    def write(self, register: Register, word: int, fields: dict[str, int]) -> None:
        match register:
            case p.PORT_MOVE if _MOVES.get(self.state) == fields["state"]:
                self.enter(_MOVES[self.state])
            case p.PORT_CONTROL:
                self.control, self.arbiter.high_limit = fields, fields["high_limit"]
                self._share_buffer()
                self.set_link(self._trained)
            case p.ARBITRATE_LOW | p.ARBITRATE_HIGH:
                table = self.arbiter.low if register is p.ARBITRATE_LOW else self.arbiter.high
                if word < len(table.entries):
                    table.entries[word] = fields["vl"], fields["weight"]
