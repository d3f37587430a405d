"""Which kind of increase a `golden.Dcqcn` made last, so that a test can show that it met them all."""

from verbena.models.spec.congestion import DCQCN_TIMER

PHASES = ("fast recovery", "additive", "hyper")


def phase(model):
    """None straight after a cut."""
    threshold = model.settings[DCQCN_TIMER]["threshold"]
    past = (model.timer_periods > threshold) + (model.byte_periods > threshold)
    return PHASES[past] if model.increased else None


def phases_of(settings):
    """With F = 0 there is no fast recovery."""
    return set(PHASES[not settings.fast_recovery_steps :])
