"""The UC, UD and raw responder. It never answers, and nothing that a peer sends puts it in error."""

from verbena.models.golden.messages import takes_receive
from verbena.models.golden.regions import FAULTS
from verbena.models.golden.responder import Outcome, Responder, View
from verbena.models.spec.codes import WcStatus
from verbena.models.spec.opcodes import OPCODES, Nak


class UnreliableResponder(Responder):
    def _deal_with(self, outcome: Outcome, view: View) -> None:
        packet = outcome.packet
        if OPCODES[packet.bth.opcode].first or outcome.psn != self.expected:
            self._message = None
        message = self._message_of(packet)
        if message is None:
            self._drop("rx_unreliable_drop")
        elif takes_receive(packet) and self._starved(packet, view):
            self._drop("out_of_buffer")
        else:
            self._accept(outcome, message)
            if not (self.refused or message.spoiled):
                try:
                    self._place(outcome, message)
                except FAULTS as error:
                    self.fault(outcome, error)

    def _drop(self, counter: str) -> None:
        self.qp.count(counter)
        self._message = None

    def _refuse(self, outcome: Outcome, nak: Nak, status: WcStatus | None = None) -> None:
        """A fault that the peer can cause only spoils its message."""
        if nak is Nak.REMOTE_OPERATION:
            super()._refuse(outcome, nak, status)
            return
        assert outcome.message is not None
        if nak is Nak.REMOTE_ACCESS and not outcome.message.spoiled:
            self.qp.count("resp_remote_access_errors")
        outcome.message.spoiled = status
