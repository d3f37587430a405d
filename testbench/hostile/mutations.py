"""Turns a valid packet into a hostile one whose checksums and CRCs are right."""

from verbena.models.spec import headers as h
from verbena.models.spec.opcodes import OPCODES, AethKind
from verbena.models.spec.presets import MAX_FRAME_BYTES, MAX_MTU
from verbena.testbench.hostile.frames import fit_lengths, sealed, transport_records
from verbena.testbench.hostile.values import awkward, trespass

_BY_SERVICE = {service: [code for code in OPCODES if code >> 5 == service] for service in range(8)}


class Mutator:
    """Gives a packet another meaning, or has it edited.

    `baits` are the plots, and `flows` the QPs, that it may be turned towards.
    """

    def __init__(self, choose, baits, flows):
        self._choose, self._baits, self._flows = choose, baits, flows
        meanings = {self._opcode: 5, self._psn: 4, self._size: 4, self._target: 6, self._answer: 5}
        self._meanings = _weighted(meanings | {self._other_qp: 1, self._other_route: 1})
        self._edit = Editor(choose)

    def __call__(self, flow, draft):
        """A frame that is not the draft's."""
        choose, infiniband = self._choose, draft.route.infiniband
        valid = mutant = sealed(draft.frame(), infiniband)
        while mutant == valid:
            changed, edits = draft.copy(), 0
            for _ in range(choose.choice([1, 1, 1, 1, 2, 3])):
                if choose.random() < 0.55:
                    choose.choice(self._meanings)(flow, changed)
                else:
                    edits += 1
            frame = changed.frame()
            for _ in range(edits):
                self._edit(changed, frame)
            mutant = sealed(frame, infiniband)
        return mutant

    def _opcode(self, flow, draft):
        choose, fields = self._choose, draft.fields
        kin = _BY_SERVICE[fields["opcode"] >> 5] or list(OPCODES)
        fields["opcode"] = choose.choice(
            [choose.choice(kin)] * 4 + [choose.randrange(32), choose.randrange(256)]
        )
        if fields["opcode"] in OPCODES and not OPCODES[fields["opcode"]].payload and choose.random() < 0.7:
            draft.payload = b""

    def _psn(self, flow, draft):
        choose = self._choose
        near, half = choose.randint(-3, 3), (1 << 23) + choose.randint(-2, 2)
        draft.fields["psn"] += choose.choice([near, near, -choose.randrange(80), half])

    def _size(self, flow, draft):
        choose, size = self._choose, len(draft.payload)
        near = [0, size + choose.randint(-4, 4), flow.mtu + choose.randint(-4, 4), choose.randrange(flow.mtu)]
        size = max(choose.choice(near if choose.random() < 0.98 else [MAX_MTU, MAX_MTU + 4, 2 * flow.mtu]), 0)
        if choose.random() < 0.3:
            draft.fields["dma_len"] += size - len(draft.payload)
        draft.payload = choose.randbytes(min(size, MAX_MTU + 256))

    def _target(self, flow, draft):
        fields = draft.fields
        length = 8 if h.ATOMIC_ETH in draft.records else fields["dma_len"]
        key, fields["va"] = trespass(self._choose, flow.plot, self._baits, length)
        if not (h.IETH in draft.records and key == flow.arena.spare.plot.key):
            fields["rkey"] = key

    def _answer(self, flow, draft):
        """Mostly codes that let the QP live, and RNR waits that soon end."""
        choose = self._choose
        codes = [choose.randrange(32), AethKind.RNR << 5 | 1, AethKind.NAK << 5]
        draft.fields["syndrome"] = choose.choice([*codes, *codes, AethKind.NAK << 5 | choose.randrange(6)])

    def _other_qp(self, flow, draft):
        other = self._choose.choice(self._flows)
        draft.fields |= {"dest_qp": other.qp.qp_num, "psn": other.requests.psn}

    def _other_route(self, flow, draft):
        draft.route = self._choose.choice(self._choose.choice(self._flows).routes)[0]


class Editor:
    """Changes a field or some bytes of a draft's frame, or its length."""

    def __init__(self, choose, route_weight=3):
        self._choose = choose
        self._edits = _weighted(
            {self._transport_field: 8, self._route_field: route_weight, self._bytes: 4, self._cut: 3}
        )

    def __call__(self, draft, frame):
        self._choose.choice(self._edits)(draft, frame)

    def _transport_field(self, draft, frame):
        self._field(frame, len(draft.route.data), transport_records(draft.fields["opcode"]))

    def _route_field(self, draft, frame):
        self._field(frame, 0, draft.route.records)

    def _field(self, frame, start, records):
        place = self._choose.randrange(len(records))
        record, start = records[place], start + sum(each.size for each in records[:place])
        if record.fields and start + record.size <= len(frame):
            field, word = (
                self._choose.choice(list(record)),
                int.from_bytes(frame[start : start + record.size]),
            )
            old = word >> field.offset & field.mask
            word ^= (old ^ awkward(self._choose, old, field.width)) << field.offset
            frame[start : start + record.size] = word.to_bytes(record.size)

    def _place(self, draft, frame):
        """An offset that is most often in the transport's headers."""
        choose, start = self._choose, len(draft.route.data)
        headers = choose.randrange(start, sum(record.size for record in draft.records))
        return min(choose.choice([headers, headers, choose.randrange(len(frame))]), len(frame) - 1)

    def _bytes(self, draft, frame):
        choose, at = self._choose, self._place(draft, frame)
        size = min(choose.choice([1, 1, 2, 4, 8, 16]), len(frame) - at)
        flipped = bytes([frame[at] ^ 1 << choose.randrange(8)])
        new = choose.choice([flipped, flipped, choose.randbytes(size), bytes(size), b"\xff" * size])
        frame[at : at + len(new)] = new

    def _cut(self, draft, frame):
        choose, at = self._choose, self._place(draft, frame)
        size = choose.choice([4, 4, 4, 8, 12, 16, 1, 2, 3, 64])
        match choose.randrange(5):
            case 0:
                del frame[at + 1 :]
            case 1:
                del frame[at + 1 : at + 1 + size]
            case 2:
                frame[at:at] = choose.randbytes(size)
            case 3:
                frame[at:at] = frame[max(at - size, 0) : at]
            case _:
                jumbo = MAX_FRAME_BYTES + choose.choice([-4, -2, 0, 2, 4, 5000]) - len(frame)
                frame += choose.randbytes(size if choose.random() < 0.95 else max(jumbo, 0))
        if choose.random() < 0.7:
            fit_lengths(frame, draft.route.infiniband)


def _weighted(weights):
    return [choice for choice, weight in weights.items() for _ in range(weight)]
