"""The registers of congestion control in an Ethernet HCA. Times are in clock cycles."""

from verbena.models.spec.register import Register, register

RATE_BITS = 24
RATE_FRACTION_BITS = 16
"""A rate is in bytes of wire time a cycle, with so many bits after the point."""
PACKET_OVERHEAD_BYTES = 82
"""What the pacer adds to each payload: the headers of RoCE v2 over IPv4, the ICRC, the FCS and the gap."""
ECT, CE = 2, 3
"""ECN codes: "capable of it" and "congestion experienced"."""

# fmt: off
NOTIFY = register(
    "NOTIFY", 0x040, "rw", "The notification point, which answers marked packets with CNPs.",
    ("enabled", 1),
    (None, 3),
    ("priority", 3, "Their PCP. They wait while its lane is paused. Resets to 6."),
    (None, 1),
    ("dscp", 6, "Resets to 48."), priority=6, dscp=48,
)
NOTIFY_INTERVAL = register(
    "NOTIFY_INTERVAL", 0x044, "rw", "The least time between two CNPs of a QP.", ("cycles", 24),
)
PACER = register(
    "PACER", 0x048, "rw", "The reaction point, which slows a QP that gets CNPs.",
    ("enabled", 1, "0 ignores CNPs, and ends all pacing."),
    (None, 7),
    ("burst", 22, "The bytes that a QP may save up. Resets to 32,768."), burst=32768,
)
LINE_RATE = register(
    "LINE_RATE", 0x04C, "rw", "The rate of a QP that is not paced.",
    ("rate", RATE_BITS, "In bytes a cycle, times 65,536. Resets to `link_gbps`."),
)
QP_RATE = register(
    "QP_RATE", 0x050, "ro", "After a QP command, the QP's pace.",
    ("rate", RATE_BITS, "0 if it is not paced."),
)
DCQCN_ALPHA = register(
    "DCQCN_ALPHA", 0x080, "rw", "Alpha, the estimate of congestion. Both are fractions of 65,536.",
    ("gain", 16, "g."),
    ("initial", 16, "Its value at a QP's first CNP."),
)
DCQCN_ALPHA_TIMER = register(
    "DCQCN_ALPHA_TIMER", 0x084, "rw", "When alpha moves.",
    ("cycles", 24, "The alpha timer."),
    ("periodic", 1, "1 raises alpha when the timer ends a period that had a CNP. 0 raises it at each cut."),
)
DCQCN_CUT = register(
    "DCQCN_CUT", 0x088, "rw", "How a CNP cuts the rate.",
    ("cycles", 24, "The least time between two cuts."),
    ("shift", 3, "A cut takes alpha / 2**shift of the rate."),
    (None, 1),
    ("clamp", 1, "1 sets the target at every cut, and 0 only at the first since an increase."),
)
DCQCN_TIMER = register(
    "DCQCN_TIMER", 0x08C, "rw", "When the rate rises.",
    ("cycles", 24, "The rate timer."),
    ("threshold", 7, "F, the steps of fast recovery."),
)
DCQCN_BYTES = register("DCQCN_BYTES", 0x090, "rw", "The byte counter.", ("bytes", 30))
DCQCN_ADDITIVE = register("DCQCN_ADDITIVE", 0x094, "rw", "Additive increase's step.", ("rate", RATE_BITS))
DCQCN_HYPER = register("DCQCN_HYPER", 0x098, "rw", "The step of hyper increase.", ("rate", RATE_BITS))
DCQCN_FLOOR = register("DCQCN_FLOOR", 0x09C, "rw", "The least rate that a cut leaves.", ("rate", RATE_BITS))
# fmt: on

DCQCN_REGISTERS = (
    *(DCQCN_ALPHA, DCQCN_ALPHA_TIMER, DCQCN_CUT, DCQCN_TIMER, DCQCN_BYTES),
    *(DCQCN_ADDITIVE, DCQCN_HYPER, DCQCN_FLOOR),
)
"""Offsets 0x080 to 0x0FC are the algorithm's own."""
REGISTERS = (NOTIFY, NOTIFY_INTERVAL, PACER, LINE_RATE, QP_RATE, *DCQCN_REGISTERS)


def rate_code(gbps: float, clock_mhz: float) -> int:
    return round(gbps * 125 / clock_mhz * (1 << RATE_FRACTION_BITS))


def line_rate(link_gbps: float, clock_mhz: float) -> Register:
    """LINE_RATE as it resets."""
    return LINE_RATE.starting_at({"rate": rate_code(link_gbps, clock_mhz)})
