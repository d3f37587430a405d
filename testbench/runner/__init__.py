"""The cocotb regression behind `make sim`.

A bench is a file `tb_*.py` anywhere in this package, with cocotb tests and a list `BENCHES` of the builds to
run them on.
"""

from verbena.testbench.runner.bench import Bench, params, start

__all__ = ["Bench", "params", "start"]
