"""Every answer that a responder may still send. An atomic counts here as a READ of one packet.

The RTL picks an answer long before it reaches the wire, so one that the model has since replaced or cancelled
may still appear. Here those stay, as optional. Order, contents and the arrival of the others are all checked.
"""

from dataclasses import dataclass

from verbena.models.golden import BusError
from verbena.models.golden.answers import CAUSES, Acknowledge, Reply, remote_nak
from verbena.models.golden.psn import MODULUS
from verbena.models.golden.regions import ProtectionError
from verbena.models.spec.codes import Access
from verbena.models.spec.opcodes import Nak, Operation
from verbena.models.wire import DecodeError, decode, difference
from verbena.testbench.scoreboard.mismatch import MismatchError, mismatch


@dataclass(eq=False)
class Entry:
    answer: Acknowledge | Reply
    reads_before: int
    cycle: int
    """From which it is owed: every write before it has landed."""
    optional: bool = False


class Owed:
    """Stands in for the model's `Answers`."""

    def __init__(self, world, qp):
        self._world, self._qp = world, qp
        self._acks, self._reads, self._read_count = [], {}, 0
        self._places = {(0, 0)}
        """Where the RTL may have got to, as a READ's number and a packet of it. A duplicate READ repeats
        the packets of a cancelled one, so there can be more than one such place."""
        self.closed = False
        """A NAK has stood in for a response, and nothing may follow it."""
        self.backdated = None
        """The cycle from which an answer may have been owed, when the model only finds out later."""

    def owe(self, answer):
        if self.closed:
            return
        entry = Entry(answer, self._read_count, self.backdated or self._world.cycle)
        if isinstance(answer, Reply):
            _release(self._reads.values() if answer.cancels else ())
            _release(() if answer.duplicate else self._acks)
            if not answer.silent:
                self._reads[self._read_count] = entry
                self._read_count += 1
            return
        pending = next((ack for ack in reversed(self._acks) if not ack.optional), None)
        if pending and not answer.replaces(pending.answer):
            entry.optional = True
        elif pending:
            pending.optional = True
        self._acks.append(entry)

    def release(self):
        """Nothing more has to be sent."""
        _release([*self._acks, *self._reads.values()])

    @property
    def has_responses(self):
        """Whether a READ or an atomic has yet to be answered."""
        return not self._past(self._read_count)

    def debt(self):
        if self.has_responses:
            number, packet = max(self._places)
            read = self._reads[number].answer
            return f"the response with PSN {(read.first + packet) % MODULUS:#x}"
        return next((str(ack.answer) for ack in self._acks if not ack.optional), None)

    def doomed_read(self):
        """The NAK that some READ may have come to, although the model has not yet got that far."""
        faults = (self._fault(entry, 0) for entry in self._reads.values())
        return next((nak for nak in faults if nak is not None), None)

    def predict(self, psn):
        """The frame of the next answer with this PSN, for when it cannot be seen. None if none is owed."""
        for number, index in self._next_packets():
            entry = self._reads[number]
            read = entry.answer
            if (read.first + index) % MODULUS == psn:
                return self._unseen_response(entry, index)
        acks = [ack for ack in self._acks if ack.answer.psn % MODULUS == psn and self._past(ack.reads_before)]
        return acks[0].answer.packet(self._qp).encode() if acks else None

    def doubt(self, psn):
        """One of the ACKs and NAKs with this PSN has gone, and nothing will show which."""
        _release(ack for ack in self._acks if ack.answer.psn % MODULUS == psn)

    def _unseen_response(self, entry, index):
        """A READ response whose payload the RTL has not been served must have become a NAK."""
        world, read = self._world, entry.answer
        world.regions.begin(entry.cycle)
        try:
            return world.unseen(world.expect(read.packet(self._qp, read.first + index)))
        except (ProtectionError, BusError, MismatchError):
            if (nak := self._fault(entry, index)) is None:
                raise
            return Acknowledge.nak(read.first + index, read.msn, nak).packet(self._qp).encode()

    def sent(self, frame):
        try:
            packet = decode(frame, self._world.link)
        except DecodeError as error:
            raise MismatchError(f"the responder's packet cannot be decoded: {error}") from None
        if packet.bth.opcode != Operation.ACKNOWLEDGE:
            self._read_response(packet.bth.psn, frame)
        elif not self._acknowledge(frame) and not self._abandon(packet, frame):
            raise self._wrong_acknowledge(packet, frame)

    def _read_response(self, psn, frame):
        places, nearest = set(), None
        for number, packet in self._next_packets():
            entry = self._reads[number]
            read = entry.answer
            if (read.first + packet) % MODULUS != psn and (nearest or entry.optional):
                continue
            self._world.regions.begin(entry.cycle)
            try:
                expected = self._world.expect(read.packet(self._qp, read.first + packet))
                lines = self._world.differences(expected, frame)
            except (ProtectionError, BusError):
                lines = ["its memory may not be read"]
            if lines:
                nearest = lines
            else:
                places.add((number, packet + 1) if read.first + packet + 1 < read.end else (number + 1, 0))
        if not places:
            what = "differs" if nearest else "is not owed, or comes before earlier writes have landed"
            raise mismatch(f"the response with PSN {psn:#x} {what}", nearest or [])
        number, packet = min(places)
        if (entry := self._reads.get(number if packet else number - 1)) and not entry.answer.duplicate:
            self._acks = [ack for ack in self._acks if ack.reads_before > entry.reads_before]
        self._move(places)

    def _acknowledge(self, frame):
        psn = decode(frame, self._world.link).bth.psn
        for position, entry in enumerate(self._acks):
            places = self._past(entry.reads_before) if entry.answer.psn % MODULUS == psn else None
            if places and entry.answer.packet(self._qp).encode() == frame:
                del self._acks[: position + 1]
                _release(ack for ack in self._acks if _alike(ack.answer, entry.answer))
                self._move(places)
                return True
            if not entry.optional:
                break
        return False

    def _abandon(self, packet, frame):
        """Whether a NAK rightly stands in for a READ response."""
        for number, index in self._next_packets():
            entry = self._reads[number]
            read = entry.answer
            if (read.first + index) % MODULUS != packet.bth.psn or (nak := self._fault(entry, index)) is None:
                continue
            # If the region went while the request was on its way, the request itself may have been refused.
            refused = index == 0 and not read.duplicate and self._world.regions.changed(_key(read), 0)
            for msn in (read.msn, (read.msn - refused) % MODULUS):
                if Acknowledge.nak(read.first + index, msn, nak).packet(self._qp).encode() == frame:
                    self._qp.doom(CAUSES[nak])
                    self._acks, self.closed = [], True
                    self._move({(self._read_count, 0)})
                    return True
        return False

    def _fault(self, entry, packet):
        attributes = self._qp.attributes
        if atomic := entry.answer.atomic:
            # A compare that fails leaves no sign of whether its region was still there.
            silent = not entry.answer.duplicate and atomic.apply(atomic.original) is None
            return (
                Nak.REMOTE_ACCESS if silent and self._world.regions.changed(_key(entry.answer), 0) else None
            )
        rest = entry.answer.source.after(packet * attributes.mtu_bytes)
        error = self._world.regions.fault(attributes.pd, rest, Access.REMOTE_READ, entry.cycle)
        return remote_nak(error) if error else None

    def _wrong_acknowledge(self, packet, frame):
        what = f"the Acknowledge with PSN {packet.bth.psn:#x} and syndrome {packet.aeth.syndrome:#x}"
        near = [ack for ack in self._acks if ack.answer.psn % MODULUS == packet.bth.psn] or self._acks[-1:]
        if not near:
            return MismatchError(f"{what} is not owed, or comes before its data has landed")
        lines = difference(near[0].answer.packet(self._qp), frame, self._world.link)
        return mismatch(f"{what} differs", lines or [f"it overtakes {self.debt()}"])

    def _next_packets(self):
        found = set()
        for number, packet in self._places:
            for later in range(number, self._read_count):
                found.add((later, packet if later == number else 0))
                if not self._reads[later].optional:
                    break
        return sorted(found)

    def _past(self, count):
        """The places that the RTL can be in if it has done with the first `count` READs."""
        return {
            max(place, (count, 0))
            for place in self._places
            if all(self._reads[number].optional for number in range(place[0], count))
        }

    def _move(self, places):
        self._places = places
        for number in [number for number in self._reads if number < min(places)[0]]:
            read = self._reads.pop(number).answer
            read.sent = read.end - read.first


def _release(entries):
    for entry in entries:
        entry.optional = True


def _key(reply):
    return reply.atomic.request.atomic_eth.rkey if reply.atomic else reply.source.key


def _alike(one, other):
    return (one.psn, one.msn, one.syndrome) == (other.psn, other.msn, other.syndrome)
