"""Prepares generated Verilog so that Verilator counts the design's own lines and branches, and is quick."""

import re

from verbena.testbench.coverage.code.probes import MODULE

_OFF, _ON = "/*verilator coverage_off*/\n", "/*verilator coverage_on*/\n"
_MODULE = re.compile(r"^module (\w+)\(.*?^endmodule\n", re.MULTILINE | re.DOTALL)
_DECLARATIONS = re.compile(r"(?:^  (?:\(\*.*\n  )*(?:reg|wire|input|output) .*\n)+", re.MULTILINE)
_REGISTER = re.compile(r"^  always @\(posedge clk\)\n    (?P<update>.* <= (?P<next>_\w+);)\n", re.MULTILINE)
# Yosys starts each combinational block with a test of a constant, only to wake it.
_WAKER = re.compile(r"^    if \(_always\w*\) begin end\n", re.MULTILINE)
_BLOCK = re.compile(r"^  always @\* begin\n(?P<body>(?:    .*\n)*+)  end\n", re.MULTILINE)
_TARGET = re.compile(r"^ +(\w+)\S* = ", re.MULTILINE)
# Yosys leaves out the `begin` of an `if` whose condition is constant and false, if only its `else` is left.
_UNOPENED = re.compile(r"^( +)\(\* full_case = 1 \*\)\n(?!\1(?:if|casez) )", re.MULTILINE)


def countable(verilog):
    def prepare(match):
        module = _clocked(_UNOPENED.sub(r"\1begin\n", match[0]))
        if match[1].endswith(f"__{MODULE}"):
            return _OFF + module + _ON
        # Most wires are aliases, so toggles are counted in the probes alone.
        return _DECLARATIONS.sub(lambda found: _OFF + found[0] + _ON, module)

    return _MODULE.sub(prepare, verilog)


def _clocked(module):
    """Moves each register's next value into its clocked block.

    Its branches are then counted once a cycle, and never for values that change again before the edge.
    """
    updates, moved = {match["next"]: match["update"] for match in _REGISTER.finditer(module)}, set()

    def move(match):
        target, body = _TARGET.search(match["body"]), _WAKER.sub("", match["body"])
        if not (target and target[1] in updates):
            return f"  always_comb begin\n{body}  end\n"
        moved.add(target[1])
        return f"  always @(posedge clk) begin\n{body}    {updates[target[1]]}\n  end\n"

    module = _BLOCK.sub(move, module)
    return _REGISTER.sub(lambda match: "" if match["next"] in moved else match[0], module)
