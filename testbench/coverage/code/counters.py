"""Takes the list of coverage points out of Verilator's C++, and keeps it as text.

As generated, each instance of a model registers its points one by one and by name, which takes longer than
most cases do. So `counting.cpp` reads the bare counters, and this list says what they are.
"""

import json
import re

from verbena.sim.errors import ToolError

_REGISTRATION = re.compile(r"^ *vlSelf->__vlCover(?:Toggle)?Insert\((.*)\);\n", re.MULTILINE)
_ARGUMENTS = re.compile(
    r"(?:(?P<low>\d+), (?P<high>\d+), \d, )?vlSelf->__Vcoverage \+ (?P<counter>\d+), first, true, "
    r'"(?P<file>[^"]+)", (?P<line>\d+), \d+, "[^"]*", "v_(?P<kind>\w+)/[^"]*", "(?P<name>[^"]*)"'
)


def take_list(folder):
    """Writes points.h. A row of its JSON has the first counter, the kind, a file, a line, a name and bits."""
    rows = []
    for file in sorted(folder.glob("Vtop*.cpp")):
        text = file.read_text()
        points = list(filter(None, map(_ARGUMENTS.match, _REGISTRATION.findall(text))))
        if points and "024root" not in file.name:
            raise ToolError(f"Verilator keeps coverage counters in {file.name}, outside the top module")
        for point in points:
            bits = int(point["high"]) - int(point["low"]) + 1 if point["high"] else 0
            rows.append(
                [int(point["counter"]), point["kind"], point["file"], int(point["line"]), point["name"], bits]
            )
        file.write_text(_REGISTRATION.sub("", text))
    if not rows:
        raise ToolError("this version of Verilator lists its coverage points in a form that is not known")
    (folder / "points.h").write_text(f'static const char POINTS[] = R"json({json.dumps(rows)})json";\n')
