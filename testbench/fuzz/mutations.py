"""Changes to an input that know its kind, and so get further into a reader than random bytes do.

Each takes the input, a `random.Random`, and other inputs to borrow from.
"""

import re

_EDGES = (0, 1, 2, 3, 4, 6, 7, 8, 12, 16, 0x7F, 0x80, 0xFF, 0x100, 0xFFFF, 1 << 18, 1 << 24, 1 << 31, -4, -1)
_NUMBERS = (
    *(
        "0",
        "1",
        "2",
        "3",
        "4",
        "7",
        "8",
        "15",
        "16",
        "17",
        "254",
        "255",
        "256",
        "4096",
        "65536",
        "1000000000",
    ),
    *("-1", "0.5", "0.0001", "1e-30", "1e-99", "1e-300", "1e9", "1e30", "1e99", "nan", "inf", "9" * 19),
    *("9" * 24, "9" * 400, "0x" + "f" * 3600, "\u0663", "\u00b2"),
)
_VALUES = (
    *(
        "true",
        "false",
        "[]",
        "{}",
        "[[]]",
        "[{}]",
        "[0, 0]",
        "1979-05-27",
        "07:32:00",
        '""',
        '" "',
        '"never"',
    ),
    *(
        '"\\u0000"',
        '"\\u001b[2J"',
        "\x1b",
        '"."',
        '".."',
        '"s.toml"',
        '"input"',
        '"x.py"',
        '"' + "x" * 300 + '"',
    ),
    *("x" * 300, "{" + "a." * 1200 + "a = 1}", "[" * 200 + "]" * 200),
)
_NUMBER = re.compile(rb"[0-9][0-9.]*")
_VALUE = re.compile(rb'"[^"\n]*"|(?<==) ?[^\n]+|(?<= )[^\s=]+$', re.MULTILINE)
_WORD = re.compile(rb"[A-Za-z][\w/-]*")


def binary(data, rng, others):
    at, kind = rng.randrange(len(data) + 1), rng.randrange(8)
    if kind < 4:
        size = rng.choice((1, 1, 2, 4, 8))
        order, at = rng.choice(("big", "little")), at - at % min(size, 4)
        near = int.from_bytes(data[at : at + size], order) + rng.choice((-4, -1, 1, 4))
        number = rng.choice((near, rng.choice(_EDGES), rng.getrandbits(8 * size)))
        return data[:at] + (number % (1 << 8 * size)).to_bytes(size, order) + data[at + size :]
    if kind == 4:
        return data[:at]
    if kind == 5:
        return data[:at] + data[at + rng.choice((1, 4, 16)) :]
    other = rng.choice(others)
    return data[:at] + (other[at:] if kind == 6 else rng.randbytes(rng.choice((1, 4, 16))) + data[at:])


def text(data, rng, others):
    kind, other = rng.randrange(12), rng.choice(others)
    if kind < 5:
        return _swapped(data, _NUMBER, rng, rng.choice(_NUMBERS).encode())
    if kind < 7:
        return _swapped(data, _VALUE, rng, rng.choice(_VALUES + _NUMBERS).encode())
    if kind < 9:
        pattern = rng.choice((_VALUE, _WORD))
        return _swapped(data, pattern, rng, rng.choice(pattern.findall(other) or [b""]))
    lines, theirs = data.split(b"\n"), other.split(b"\n")
    at = rng.randrange(len(lines))
    if kind == 9:
        del lines[at]
    elif kind == 10:
        lines.insert(at, rng.choice(theirs))
    else:
        first, *tables = re.split(rb"\n(?=\[)", other)
        lines.append(rng.choice(tables or [first]))
    return b"\n".join(lines)


def _swapped(data, pattern, rng, new):
    if not (found := list(pattern.finditer(data))):
        return data + new
    old = rng.choice(found)
    return data[: old.start()] + new + data[old.end() :]
