"""ETS starves no lane, with any weights and frames of any size."""

from amaranth.hdl import Array, Mux, Signal, signed

from verbena.hdl.link.eth.shares import ROUND_BYTES, Shares
from verbena.hdl.stream.beats import extra_stages
from verbena.hdl.stream.flow import named
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.testbench.formal.proof import Break, proof

_LANES = 3
_FRAME = MAX_FRAME_BYTES + 2
"""A switch rounds its charges."""
_CHOSEN = 16 * 1024
"""What the owner may have chosen and not yet charged."""
_OVERDRAFT = _CHOSEN + 3 * _FRAME
_DEBT = 32 * 1024 + 2 * _FRAME
_ROUNDS = _DEBT // ROUND_BYTES + 1


@proof(
    Break("link.eth.shares", "~funded.any() & credit[-1]", "credit[-1]"),
    method="induction",
    steps=3,
    depth=20,
    narrow={"width": 64},
    wide={"width": 512},
)
def ets(p, width):
    """A lane with a weight waits for only so many rounds. In each, another sends its share and an overdraft.

    Unless a round passes, some lane may always send. The owner chooses among those as it likes.
    """
    shares, inner = p.add_opened(Shares(_LANES, width))
    able, barred, charged, settings = shares.able, shares.barred, shares.charged, p.fixed(shares.settings)
    m, credits = p.m, inner["credits"]
    ours, other = (p.fixed(Signal(range(_LANES))) for _ in range(2))
    p.given((ours < _LANES) & (other < _LANES) & (ours != other))
    p.given(settings[ours].weight.any() & ~settings[ours].strict & ~settings[other].strict)
    p.given(charged.p.frame_bytes <= _FRAME)

    sent = named(m, "sent", Mux(charged.valid & (charged.p.lane == other), charged.p.frame_bytes, 0))
    allowed = ~barred.bit_select(other, 1)
    since_barred = p.count(15, sent, clear=allowed)
    p.given(since_barred + Mux(allowed, 0, sent) <= _CHOSEN)

    waits = p.lasted(able.bit_select(ours, 1) & ~(charged.valid & (charged.p.lane == ours)), 2)
    our_credit, other_credit = (Signal(signed(len(credits[0]))) for _ in range(2))
    m.d.comb += [our_credit.eq(Array(credits)[ours]), other_credit.eq(Array(credits)[other])]
    new_round = named(m, "new_round", p.past(waits) & (our_credit > p.past(our_credit).as_signed()))
    rounds = p.count(10, new_round, clear=~waits)
    p.holds(rounds <= _ROUNDS)
    p.holds(new_round | (p.past(able) & ~barred).any(), when=p.past(waits))

    # What was chosen before the wait began is left out.
    overtakes, passed = Signal(), Signal(17)
    m.d.comb += overtakes.eq(waits & (allowed | p.past(overtakes)))
    counted = p.past(Mux(overtakes, sent, 0), 1 + extra_stages(width))
    m.d.comb += passed.eq(Mux(new_round | ~p.past(waits), 0, p.past(passed)) + counted)
    share = settings[other].weight * ROUND_BYTES
    p.holds(passed <= share + _OVERDRAFT)

    for credit, each in zip(credits, settings, strict=True):
        p.holds(credit >= -_DEBT)
        p.lemma(credit <= each.weight * ROUND_BYTES)
    p.lemma((rounds + new_round) * ROUND_BYTES <= our_credit + _DEBT, when=p.past(waits))
    unpaid = p.past(sent) if extra_stages(width) else 0
    p.lemma(other_credit - unpaid + since_barred >= -3 * _FRAME, when=p.past(overtakes))
    p.lemma(settings[other].weight.any(), when=p.past(overtakes))
    p.lemma(passed + other_credit <= share)
    p.reaches((rounds == 2) & (passed > share + _CHOSEN) & ~barred.bit_select(ours, 1))
    p.reaches(waits & (our_credit < -32 * 1024))
