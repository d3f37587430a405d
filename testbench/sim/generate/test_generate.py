"""What `verbena generate` writes, as a C compiler and Verilator see it."""

import ctypes
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from verbena.models.spec import registers, rings
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.presets import PRESETS, preset
from verbena.sim.cli import main
from verbena.sim.generate import catalog
from verbena.sim.generate.header import c_header
from verbena.sim.generate.reference import register_reference
from verbena.sim.toolchain import verilator

RECORDS = [*catalog.records(registers), *catalog.records(rings)]


def test_the_reference_page_is_current():
    page = Path(__file__).parents[3] / "docs/registers.md"
    command = "python -m verbena.sim.generate.reference > docs/registers.md"
    assert page.read_text() == register_reference(), f"run: {command}"


def test_the_reference_has_every_field_and_the_codes_descriptions():
    text = register_reference()
    for record in (*RECORDS, *(register.record for register in registers.REGISTERS)):
        section = text.partition(f"### {record.name}\n")[2].partition("\n#")[0]
        assert re.findall(r"\| `(\w+)` \|", section) == list(record.fields)
    assert "| 1 | `DRIVER` | The driver moved it there. |" in text


def parts(record):
    """Each field's name in the header, and its place."""
    for field in record:
        for start in range(0, field.width, 64):
            name = f"VERBENA_{record.name}_{field.name.upper()}" + f"_{start // 64}" * (field.width > 64)
            yield name, field.offset + start, min(64, field.width - start)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The header, in a library with a function that swaps a value into each field."""
    folder = tmp_path_factory.mktemp("header")
    (folder / "verbena_hca.h").write_text(c_header(preset("roce10", atomics=0)))
    swaps = [
        f"uint64_t swap_{name}(void *r, uint64_t v)"
        f"{{ uint64_t old = verbena_get(r, {name}); verbena_set(r, {name}, v); return old; }}"
        for record in RECORDS
        for name, _, _ in parts(record)
    ]
    values = "VERBENA_PARAM_QPS, VERBENA_REG_CQ_DOORBELL, VERBENA_REG_STATUS_OUTCOME_MASK"
    values += ", VERBENA_WC_STATUS_GENERAL_ERR, VERBENA_COUNTER_SENT_PKTS, VERBENA_CQE_BYTES"
    values += ", VERBENA_PARAM_ATOMICS, VERBENA_PARAM_UD, VERBENA_IN_CONTEXT(VERBENA_REG_CQ_ARM, 1 + 2)"
    source = ['#include "verbena_hca.h"'] * 2 + swaps + [f"uint32_t values[] = {{{values}}};"]
    (folder / "use.c").write_text("\n".join(source) + "\n")
    env = verilator().env
    compiler = shutil.which("cc") or next(verilator().prefix.glob("bin/*-cc"))
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]
    subprocess.run(
        [compiler, *strict, "-shared", "-fPIC", "use.c", "-o", "use.so"], cwd=folder, env=env, check=True
    )
    return ctypes.CDLL(str(folder / "use.so"))


def test_the_header_has_the_tables_values(compiled):
    expected = [64, registers.CQ_DOORBELL.offset, 0xF0, 21, list(COUNTERS).index("sent_pkts"), rings.CQE.size]
    expected += [0, 1, 0x83804]
    assert list((ctypes.c_uint32 * len(expected)).in_dll(compiled, "values")) == expected


@pytest.mark.parametrize("record", RECORDS, ids=repr)
def test_the_header_reads_and_writes_each_field_and_nothing_beside_it(compiled, record):
    rng = random.Random(1)
    for name, offset, width in parts(record):
        before, value, mask = rng.getrandbits(record.bits), rng.getrandbits(64), (1 << width) - 1
        buffer = ctypes.create_string_buffer(before.to_bytes(record.size, "little"), record.size)
        swap = getattr(compiled, f"swap_{name}")
        swap.restype = ctypes.c_uint64
        assert swap(buffer, ctypes.c_uint64(value)) == before >> offset & mask
        assert int.from_bytes(buffer.raw, "little") == before & ~(mask << offset) | (value & mask) << offset


@pytest.mark.parametrize("name", PRESETS)
def test_the_verilog_passes_lint(name, tmp_path):
    assert main(["generate", "hca", "--preset", name, "-o", str(tmp_path)]) == 0
    written = {path.name for path in tmp_path.iterdir()}
    assert written == {"verbena_hca.v", "verbena_hca.vlt", "verbena_hca.h", "registers.md"}
    options = ["--lint-only", "-Wall", "--quiet-stats", "--top-module", "verbena_hca"]
    lint = verilator().run(*options, "verbena_hca.vlt", "verbena_hca.v", cwd=tmp_path)
    assert (lint.returncode, lint.stdout) == (0, "")
