"""Compares the recorded answers of a conversation with the HCA's, by PSN."""

from collections import defaultdict

from verbena.models.golden.psn import MODULUS
from verbena.models.spec.opcodes import AethKind, Family, Nak
from verbena.models.wire.compare import bytes_difference
from verbena.sim.pcap.outcome import Replayed, Transcript
from verbena.sim.pcap.recording import RNR_NAK, SEQUENCE_NAK, Conversation, Recorded

_PARTITION = 0x7FFF
_ANSWER_NAMES = {
    Family.ACK: "an ACK",
    Family.READ_RESPONSE: "READ data",
    Family.ATOMIC_ACK: "an atomic's result",
}
_NAK_NAMES = {RNR_NAK: "an RNR NAK"} | {AethKind.NAK << 5 | nak: f"a NAK ({nak.name})" for nak in Nak}


def compare(talk: Conversation, transcript: Transcript, result: Replayed) -> None:
    given = _Given(talk, transcript)
    paired: list[Recorded] = []
    not_ready = set()
    for answer in talk.answers:
        if answer.nak == RNR_NAK:
            not_ready.add(answer.psn)
        elif answer.nak == SEQUENCE_NAK and answer.psn in not_ready:
            continue  # Linux sends these and other adapters do not.
        if not given.has_partner(answer):
            result.counts.unpaired += 1
            continue
        paired.append(answer)
        result.counts.compared += 1
        if lines := given.differences(answer):
            result.mismatch(answer, *lines)
    result.counts.unpaired += _unanswered(talk, transcript, paired)
    if (refusal := given.refusal) and all(answer.psn < refusal.psn for answer in paired):
        result.warnings.append(
            f"frame {refusal.number}: the HCA gave {_describe(refusal)}; no answer is recorded"
        )


def _unanswered(talk: Conversation, transcript: Transcript, paired: list[Recorded]) -> int:
    """How many requests, retransmissions aside, have no recorded answer or could not be played."""
    reach = max((answer.psn for answer in paired), default=talk.low - 1)
    named = {answer.psn for answer in paired}

    def answered(request: Recorded) -> bool:
        if request.opcode.family in (Family.READ, Family.ATOMIC):
            return not named.isdisjoint(range(request.psn, request.psn + talk.span(request)))
        return request.psn <= reach

    return len({r.psn for r in talk.requests if r.psn not in transcript.played or not answered(r)})


def _describe(answer: Recorded) -> str:
    if answer.nak is not None:
        name = _NAK_NAMES.get(answer.nak, f"the reserved syndrome {answer.nak:#x}")
    else:
        name = _ANSWER_NAMES[answer.opcode.family]
    return f"{name} for PSN {answer.psn % MODULUS}"


class _Given:
    """The HCA's answers."""

    def __init__(self, talk: Conversation, transcript: Transcript) -> None:
        self._transcript = transcript
        self._by_psn: defaultdict[int, list[Recorded]] = defaultdict(list)
        for answer in transcript.answers:
            self._by_psn[answer.psn].append(answer)
        # A NAK acknowledges what comes before its PSN.
        reaches = (answer.psn - (answer.nak is not None) for answer in transcript.answers)
        self._acknowledged = max(reaches, default=talk.low - 1)
        self.refusal = next((answer for answer in transcript.answers if answer.refuses), None)
        self._overtaken: set[int] = set()
        """The frames of sequence NAKs that come after a request with a later PSN."""
        furthest = talk.low - 1
        for seen in sorted(talk.requests + talk.answers, key=lambda seen: seen.number):
            if not seen.opcode.response:
                furthest = max(furthest, seen.psn)
            elif seen.nak == SEQUENCE_NAK and seen.psn < furthest:
                self._overtaken.add(seen.number)

    def has_partner(self, recorded: Recorded) -> bool:
        transcript, psn = self._transcript, recorded.psn
        if recorded.nak == SEQUENCE_NAK:
            return recorded.number in self._overtaken and (
                psn in transcript.played or psn in transcript.awaited
            )
        if recorded.opcode.family is Family.ACK and recorded.nak is None and self.refusal is None:
            # A responder may acknowledge unasked, and the HCA need not.
            asked = transcript.asked is not None and psn <= transcript.asked
            return psn in transcript.played and (asked or psn <= self._acknowledged)
        return psn in transcript.played

    def differences(self, recorded: Recorded) -> list[str]:
        there = self._by_psn.get(recorded.psn, [])
        alike = [a for a in there if (a.opcode.family, a.nak) == (recorded.opcode.family, recorded.nak)]
        if alike:
            return min((self._contents(recorded, answer) for answer in alike), key=len)
        if (
            recorded.opcode.family is Family.ACK
            and recorded.nak is None
            and recorded.psn <= self._acknowledged
        ):
            return _headers(recorded, self._transcript.answers[-1])  # merged into a later answer
        instead = there[-1] if there else self.refusal
        return [f"recorded {_describe(recorded)}, the HCA gave {_describe(instead) if instead else 'none'}"]

    def _contents(self, recorded: Recorded, given: Recorded) -> list[str]:
        lines = _headers(recorded, given)
        first_is_free = recorded.psn in self._transcript.resumed
        want, got = recorded.opcode, given.opcode
        if want.last != got.last or (want.first != got.first and not first_is_free):
            lines.append(f"the HCA gave {got.name}")
        if recorded.original != given.original:
            lines.append(f"original value: recorded {recorded.original:#x}, the HCA gave {given.original:#x}")
        if want.family is not Family.ACK and "aeth" in recorded.packet:
            for side, packet in (("recorded", recorded.packet), ("HCA's", given.packet)):
                if "aeth" in packet and packet.aeth.syndrome >> 5 != AethKind.ACK:
                    lines.append(f"the {side} syndrome is {packet.aeth.syndrome:#x}, which is not an ACK")
        return lines + bytes_difference("payload", recorded.packet.payload, given.packet.payload)


def _headers(recorded: Recorded, given: Recorded) -> list[str]:
    want, got = recorded.packet.bth, given.packet.bth
    pairs = {"TVer": (want.tver, got.tver), "partition": (want.pkey & _PARTITION, got.pkey & _PARTITION)}
    return [f"{name}: recorded {a:#x}, the HCA gave {b:#x}" for name, (a, b) in pairs.items() if a != b]
