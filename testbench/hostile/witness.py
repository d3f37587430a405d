"""A QP that nothing attacks, which shows that the HCA still works."""

from verbena.models.spec.opcodes import AethKind, Family
from verbena.models.spec.opcodes import Operation as Op
from verbena.testbench.hca.ends import PSNS, RawPeer

_MTU = 256
_PATIENCE_CYCLES = 200_000


class Far(RawPeer):
    """No other peer has its addresses, so no mutant of their packets passes for one of its own."""

    MAC, IP, IPV6, QPN, LID = "02:00:00:5e:c4:e7", "10.77.201.93", "fd00::5ec4:e7", 0x5EC4E7, 0x31C7


class Witness:
    """It has a context, a PD, a CQ and a region of its own. `inbox` takes the packets that it sends."""

    def __init__(self, rig, wire):
        self._rig, self.inbox = rig, []
        self.end = rig.end(rig.a.open_context(), 1 << 13, 16)
        self._far = Far(self.end, wire, rig.quiet_ns)
        self._theirs = self._ours = rig.random.randrange(PSNS)
        self._far.connect(self._ours, path_mtu=_MTU)

    def check(self, pump):
        """Moves bytes each way, as a requester and as a responder. `pump` lets a little time pass."""
        end, far, rig = self.end, self._far, self._rig
        size, at = rig.random.randint(1, _MTU), rig.random.randrange(len(end.data) - 4 * _MTU)
        written, sent, read = (rig.random.randbytes(size) for _ in range(3))
        end.holds()

        def heard(family, psn):
            self._await(pump, lambda: self.inbox, f"its {family.value} packet")
            packet = self.inbox.pop(0)
            assert (packet.opcode.family, packet.bth.psn) == (family, psn % PSNS), (
                f"the witness sends {packet}"
            )
            assert "aeth" not in packet or packet.aeth.syndrome >> 5 == AethKind.ACK, f"{packet} is a NAK"
            return packet

        end.receive(size, at + _MTU)
        end.qp.query()  # A command ends after the doorbells before it.
        far.write(self._theirs, written, at)
        far.send(Op.SEND_ONLY, self._theirs + 1, payload=sent)
        far.read(self._theirs + 2, size, at)
        self._await(pump, lambda: any(each.payload for each in self.inbox), "its READ response")
        if self.inbox[0].opcode.family is Family.ACK:
            heard(Family.ACK, self._theirs)
        assert heard(Family.READ_RESPONSE, self._theirs + 2).payload == written, "the witness reads wrongly"

        end.send(size, at + _MTU)
        end.read(size, at + 2 * _MTU)
        assert heard(Family.SEND, self._ours).payload == sent, "the witness sends the wrong bytes"
        heard(Family.READ, self._ours + 1)
        far.send(Op.READ_RESPONSE_ONLY, self._ours + 1, payload=read, syndrome=31)
        self._await(pump, lambda: end.cq.pending == 3, "its completions")
        end.succeed(3)
        end.holds((at, written), (at + _MTU, sent), (at + 2 * _MTU, read))
        assert not self.inbox, f"the witness sends {self.inbox[0]} for no reason"
        self._theirs, self._ours = self._theirs + 3, self._ours + 2

    def _await(self, pump, condition, what):
        deadline = self._rig.tb.now_ns + self._rig.cycles_ns(_PATIENCE_CYCLES)
        while not condition():
            assert self._rig.tb.now_ns < deadline, f"the HCA hangs: the witness has waited in vain for {what}"
            pump()
