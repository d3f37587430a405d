"""How the scoreboard says no."""


class MismatchError(AssertionError):
    """The RTL did something that the model cannot explain, or left something undone."""


def require(holds, otherwise):
    if not holds:
        raise MismatchError(otherwise)


def mismatch(what, lines):
    return MismatchError("\n    ".join([what, *lines]))


def record_difference(expected, actual):
    return [
        f"{name}: expected {value:#x}, got {actual[name]:#x}"
        for name, value in expected.items()
        if value != actual[name]
    ]
