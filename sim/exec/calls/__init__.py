"""The simulator's side of each `abi.Verb`: a function of the same name, which takes the call's words."""

from errno import EFAULT, EOPNOTSUPP

from verbena.models.golden import BusError
from verbena.sim.exec.abi import Verb
from verbena.sim.exec.calls import addresses, device, objects, qps, work
from verbena.sim.exec.program import Program
from verbena.sim.verbs import VerbsError

_HANDLERS = {
    verb.value: getattr(module, verb.name.lower())
    for verb in Verb
    for module in (addresses, device, objects, qps, work)
    if hasattr(module, verb.name.lower())
}


def serve(program: Program, verb: int, words: list[int], descriptors: list[int]) -> int:
    """Gives the result, or minus an errno."""
    if not (handler := _HANDLERS.get(verb)):
        return -EOPNOTSUPP
    program.descriptors = descriptors
    program.host.fabric.pace.wake()
    try:
        return int(handler(program, *words[: handler.__code__.co_argcount - 1]) or 0)
    except (VerbsError, BusError) as error:
        program.host.refusal = f"{handler.__name__}: {error}"
        return -(error._errno if isinstance(error, VerbsError) else EFAULT)
