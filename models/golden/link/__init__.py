"""InfiniBand's link layer, to be read beside docs/infiniband.md. Every port of the model has it."""

from verbena.models.golden.link.arbiter import Arbiter
from verbena.models.golden.link.credits import CreditReceiver, CreditSender
from verbena.models.golden.link.layer import LinkLayer

__all__ = ["Arbiter", "CreditReceiver", "CreditSender", "LinkLayer"]
