"""The reference HCA: untimed, plain Python, and meant to be read beside docs/transport.md."""

from verbena.models.golden.hca import Hca
from verbena.models.golden.host import BusError, Memory

__all__ = ["BusError", "Hca", "Memory"]
