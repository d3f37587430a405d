"""Congestion control, to be read beside docs/congestion.md."""

from verbena.models.golden.congestion.dcqcn import Dcqcn
from verbena.models.golden.congestion.notifier import Notifier
from verbena.models.golden.congestion.pacer import Pacer

__all__ = ["Dcqcn", "Notifier", "Pacer"]
