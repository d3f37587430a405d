"""Prints a proof's harness as RTLIL: `python -m verbena.testbench.formal.export NAME RUN [MODULE OLD NEW]`.

It is a process of its own, so that a broken module stays in it.
"""

import sys
from importlib import import_module, util
from pathlib import Path


def broken_source(module, old, new):
    spec = util.find_spec(f"verbena.hdl.{module}")
    source = Path(spec.origin).read_text()
    if source.count(old) != 1:
        raise ValueError(f"{spec.name} has {old!r} {source.count(old)} times, and a fault needs it once")
    return spec, source.replace(old, new)


def rtlil(name, run, fault=()):
    if fault:
        spec, source = broken_source(*fault)
        assert spec.name not in sys.modules, f"{spec.name} is in use already"
        sys.modules[spec.name] = module = util.module_from_spec(spec)
        exec(compile(source, spec.origin, "exec"), vars(module))

    from amaranth.back import rtlil

    proof = import_module(f"{__package__}.proof").all_proofs()[name]
    harness = import_module(f"{__package__}.harness").Harness(
        lemmas=run not in ("covers", "broken"), premise=proof.steps if run == "step" else 0
    )
    proof.build(harness)
    return rtlil.convert(harness.m, ports=[harness.clock])


if __name__ == "__main__":
    print(rtlil(sys.argv[1], sys.argv[2], sys.argv[3:]))
