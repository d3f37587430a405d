"""What all runs against other software share: their verdicts, and the folder for their files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from verbena.sim.errors import InputError, WaitError
from verbena.sim.host.driver import DeviceError
from verbena.sim.interop.programs import ProgramError


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


class CheckError(Exception):
    """Something is not as it should be."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise CheckError(otherwise)


def attempt(name: str, check: Callable[[], str]) -> Check:
    """`check` returns what it saw, or raises."""
    try:
        return Check(name, True, check())
    except (CheckError, DeviceError, InputError, ProgramError, WaitError) as error:
        return Check(name, False, str(error).splitlines()[0])


def claim(out: Path, mark: str, outputs: Iterable[str]) -> None:
    """Marks the folder as a run's. Dumps of a real network are likely to have the same names as its files."""
    if not (out / mark).exists():
        if foreign := [path for pattern in outputs for path in out.glob(pattern)]:
            raise InputError(f"{foreign[0]}: no run wrote it; move it, or choose another --out")
        out.mkdir(parents=True, exist_ok=True)
        (out / mark).touch()
