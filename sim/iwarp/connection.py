"""A connection once its start frames have passed: FPDUs both ways, until a FIN or a Terminate."""

from __future__ import annotations

import math
import select
from abc import abstractmethod
from contextlib import suppress
from typing import TYPE_CHECKING

from verbena.models.spec import codes
from verbena.models.spec.cm import Reason
from verbena.models.spec.iwarp import Cause, Opcode
from verbena.models.wire.iwarp import (
    Deframer,
    Framer,
    IwarpError,
    Terminate,
    Untagged,
    decode_segment,
    max_ulpdu,
)
from verbena.sim import cm
from verbena.sim.cm import ConnectError, State
from verbena.sim.iwarp.negotiation import Negotiated, Rtr
from verbena.sim.iwarp.protection import qp_cause
from verbena.sim.iwarp.receiver import Receiver
from verbena.sim.iwarp.sender import Sender
from verbena.sim.iwarp.stream import Stream
from verbena.sim.verbs import QP, QpState
from verbena.sim.verbs.attributes import Move

if TYPE_CHECKING:
    from verbena.sim.iwarp.node import Node

NO_MARKERS = "; a peer that cannot send markers, such as Linux's siw, does that when asked for them"

_BURST = 64
"""FPDUs that are sent before other connections get a turn."""
_FLOWING = (State.REP_SENT, State.ESTABLISHED)


class TerminateError(ConnectError):
    """A Terminate that this end has `sent`, or else received. `cause` is the three numbers in one."""

    def __init__(self, text: str, cause: Cause | int, sent: bool) -> None:
        super().__init__(text)
        self.cause, self.sent = cause, sent
        self.layer, self.type, self.code = cause >> 12, cause >> 8 & 0xF, cause & 0xFF

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can leave a worker process."""
        return type(self), (str(self), self.cause, self.sent)


class Connection(cm.Connection):
    """What `cm.connect` and `accept` give on iWARP. `negotiated` is None until the reply has passed."""

    _node: Node
    negotiated: Negotiated | None = None

    def __init__(self, node: Node, stream: Stream) -> None:
        super().__init__(node, State.RESOLVING, stream.local[1], stream.peer)
        self._stream, self._reactor = stream, node._reactor
        self._inbox = bytearray()
        self._start_bytes = 0
        self._may_send = self._heard_end = False
        self._twin: Connection | None = None
        """The other end, if this thread has it too."""
        self._reactor.watchers[self] = None
        self._enter(State.RESOLVING)

    def disconnect(self) -> None:
        self._reactor.check_thread()
        if self.state in _FLOWING:
            self._release()
            self._enter(State.DREQ_SENT)
            self._stream.finish()
        elif self.state not in (State.DREQ_SENT, State.CLOSED):
            self._close(ConnectError(f"{self!r} was abandoned", Reason.TIMEOUT))
            self._drop()

    @abstractmethod
    def _greet(self) -> None:
        """Looks for the peer's start frame in the inbox."""

    @abstractmethod
    def _unanswered(self) -> ConnectError:
        """What it means that the stream has ended before the reply."""

    def _describe(self) -> str:
        held = self.state is State.ESTABLISHED and not self._may_send
        return super()._describe() + (", and may not send before the client has" if held else "")

    def _enter(self, state: State) -> None:
        """Each state in which it waits for the peer has a timer."""
        super()._enter(state)
        self._reactor.moves += 1
        untimed = state in (State.REQ_RECEIVED, State.ESTABLISHED)
        self._deadline_ns = math.inf if untimed else self._reactor.served_ns + self._node._patience_ns

    def _hold(self, qp: QP) -> None:
        super()._hold(qp)
        self._device_qp = self._node._device.qp(qp.qp_num)

    def _release(self) -> None:
        if self._holds_qp:
            self._node._device.on_send.pop(self.qp.qp_num, None)
        super()._release()

    def _begin(self, terms: Negotiated, rtr: Rtr) -> None:
        """Takes the QP to RTS. `rtr` is what the peer's first message may be."""
        self.negotiated = terms
        self.qp._move(
            Move(self.qp, QpState.RTR, {"max_dest_rd_atomic": terms.ird, "max_rd_atomic": terms.ord})
        )
        self.qp.modify(QpState.RTS)
        self._framer = Framer(crc=terms.crc, markers=terms.markers_out)
        self._deframer = Deframer(crc=terms.crc, markers=terms.markers_in)
        self._sender = Sender(self._device_qp, max_ulpdu(self._stream.mss, markers=terms.markers_out))
        self._receiver = Receiver(self._device_qp, self._sender, terms.ird, rtr)
        self._node._device.on_send[self.qp.qp_num] = self._transmit

    # Turns of the loop

    def _interest(self) -> tuple[int, int]:
        # What comes before the user has accepted is left to TCP, but for the first of it.
        return self._stream.interest(reading=not (self.state is State.REQ_RECEIVED and self._inbox))

    def _serve(self, events: int) -> None:
        stream = self._stream
        stream.flush()
        if events & ~select.POLLOUT and not stream.ended:
            self._inbox += stream.receive()
        self._watch_qp()
        if self.state in (State.RESOLVING, State.REQ_SENT):
            self._greet()
        if self._inbox and self.state in (*_FLOWING, State.DREQ_SENT):
            self._deframe()
        self._transmit()
        if self.state is State.CLOSED:
            self._inbox.clear()
            stream.mark()
        if stream.ended and not self._heard_end:
            self._heard_end = True
            stream.mark_end()
            if self.state is not State.CLOSED:
                self._fail(self._ending())
        expired = self._reactor.served_ns > self._deadline_ns
        if expired and self.state is not State.CLOSED:
            waited = f"{self._node._patience_ns / 1e9:g} s in {self.state.name}"
            self._fail(ConnectError(f"{self!r} has had no answer for {waited}", Reason.TIMEOUT))
        if expired or stream.spent:
            self._drop()

    def _watch_qp(self) -> None:
        """The user may have moved it to ERR, or a work request or a CQ may have failed it."""
        if not (self._holds_qp and (cause := self._device_qp.cause)):
            return
        if cause is codes.Cause.DRIVER or self.state not in _FLOWING:
            self.disconnect()
        else:
            # Until the RTR has come the connection is still MPA's, which has a code of its own.
            local = Cause.MPA_LOCAL_FAILURE if self.state is State.REP_SENT else Cause.RDMAP_LOCAL_FAILURE
            self._terminate(IwarpError(local, f"its QP has failed with {cause.name}"))

    def _transmit(self) -> None:
        self._reactor.check_thread()
        if self.state not in _FLOWING:
            return
        self._sender.retire(self._delivered)
        if not self._may_send:
            self._sender.next_work()  # Local work need not wait for the client.
        try:
            for _ in range(_BURST):
                if self._device_qp.cause or self._stream.blocked or not self._may_send:
                    break
                if not (segment := self._sender.next_segment()):
                    break
                self._send(segment.encode())
                if segment.last:
                    self._sender.retire(self._delivered)
        except IwarpError as error:
            self._terminate(error, self._sender.unanswered)
        self._watch_qp()

    @property
    def _delivered(self) -> int:
        """How many segments TCP has taken. A twin must have placed them too, as a testbed's node would."""
        if self._twin:
            return self._twin._receiver.accepted if self._twin.negotiated else 0
        return self._sender.issued - len(self._stream.backlog)

    def _send(self, ulpdu: bytes) -> None:
        self._device_qp.count("sent_pkts")
        self._stream.send(self._framer.frame(ulpdu))

    def _deframe(self) -> None:
        ulpdus, ulpdu = self._deframer.feed(self._inbox), b""
        self._inbox.clear()
        try:
            for ulpdu in ulpdus:
                self._stream.mark(self._start_bytes + self._deframer.position)
                self._take(ulpdu)
                if self.state is State.CLOSED:
                    return
        except IwarpError as error:
            if self.state is State.DREQ_SENT:  # It can send no Terminate, and has nothing left to lose.
                self._close()
            else:
                self._terminate(error, ulpdu)

    def _take(self, ulpdu: bytes) -> None:
        self._device_qp.count("rcvd_pkts")
        segment = decode_segment(ulpdu)
        if segment.opcode is Opcode.TERMINATE:
            self._terminated(segment.payload)
        elif self.state in _FLOWING:
            self._receiver.take(segment)
            self._may_send = True
            if self.state is State.REP_SENT:
                self._enter(State.ESTABLISHED)
            # READs are answered now, so that it does not matter what else the same read has brought.
            if segment.last:
                self._transmit()

    # Ends

    def _terminate(self, error: IwarpError, ulpdu: bytes = b"") -> None:
        if error.cause in (Cause.MPA_CRC, Cause.MPA_MARKER):
            self._stream.mark()
        self._send(
            Untagged(Opcode.TERMINATE, 1, payload=Terminate.about(error.cause, ulpdu).encode()).encode()
        )
        self._device_qp.doom(qp_cause(error.cause))
        self._fail(
            TerminateError(f"{self!r} has sent a Terminate, {error.cause.name}: {error}", error.cause, True)
        )

    def _terminated(self, payload: bytes) -> None:
        error = ConnectError(f"{self!r} has received a Terminate that is too short to give a cause")
        with suppress(IwarpError):
            terminate = Terminate.decode(payload)
            name = terminate.cause.name if isinstance(terminate.cause, Cause) else f"{terminate.cause:#06x}"
            error = TerminateError(f"{self!r} has received a Terminate, {name}", terminate.cause, False)
            if self._holds_qp:
                self._sender.retire(self._delivered)
                self._sender.blame(terminate)
        self._fail(error)

    def _ending(self) -> ConnectError | None:
        """What it means that nothing more will come."""
        if not self.negotiated:
            return self._unanswered()
        if self.state is State.DREQ_SENT:
            return None
        if self.negotiated.markers_in and not (self._may_send or self._deframer.pending or self._twin):
            return ConnectError(f"{self!r} was cut before the client's first FPDU{NO_MARKERS}")
        if self._stream.error:
            return ConnectError(f"{self!r} was cut: {self._stream.error.strerror}")
        if self._deframer.pending or self._receiver.inside_message:
            return ConnectError(
                f"{self!r} was cut inside {'an FPDU' if self._deframer.pending else 'a message'}"
            )
        return (
            None if self._was_established else ConnectError(f"{self!r} was cut before the client was ready")
        )

    def _fail(self, error: ConnectError | None) -> None:
        """Closes it. With an error, a QP that was connected fails by itself, and so raises an event."""
        if error and self._holds_qp and self.negotiated:
            self._device_qp.doom(codes.Cause.REMOTE_OPERATION)
            self._device_qp.complete_all()
        self._close(error)

    def _close(self, error: ConnectError | None = None) -> None:
        """The socket stays until the peer has closed too, or a reset could overtake the last bytes."""
        self._release()
        self.error = error
        self._enter(State.CLOSED)
        self._stream.finish()

    def _drop(self) -> None:
        if self.state is not State.CLOSED:
            self._close()
        self._reactor.watchers.pop(self, None)
        self._stream.close()
