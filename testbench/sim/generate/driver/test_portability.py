"""The driver and its example, as compilers for other machines and for C++ see them."""

import pytest

from verbena.models.spec.presets import PRESETS, preset
from verbena.testbench.sim.generate.driver.carrier import GUIDE, STRICT, compile_in, write_sources

SOURCES = ["verbena_driver.c", "verbena_example.c"]
BARE = ["cc", "-std=c99", "-ffreestanding", "-nostdlib", "-nostdinc", *STRICT]
BUILDS = {
    **PRESETS,
    "requester": preset("roce10", responder=0, atomics=0, ud=0, ipv6=0, roce_v1=0, congestion="none"),
    "responder": preset("roce10", requester=0, lanes=1),
    "largest": preset("roce100", width=1024, qps=65536, cqs=65536, regions=65536, rx_pool_kib=4096, lanes=8),
}


def bare(folder):
    """With the compiler's own headers, and no library's."""
    return [*BARE, "-isystem", compile_in(folder, "cc", "-print-file-name=include").strip()]


@pytest.mark.parametrize("name", BUILDS)
def test_it_needs_no_library_and_has_no_variables(name, tmp_path):
    write_sources(tmp_path, BUILDS[name])
    compile_in(tmp_path, *bare(tmp_path), "-Os", "-fno-pic", "-fno-stack-protector", "-c", *SOURCES)
    symbols = [line.split()[-2:] for line in compile_in(tmp_path, "nm", "verbena_driver.o").splitlines()]
    assert {symbol for kind, symbol in symbols if kind == "U"} <= {"memcpy", "memset"}
    assert {kind for kind, _ in symbols} <= set("TtUr")
    assert all(symbol.startswith("verbena_") for kind, symbol in symbols if kind == "T")


@pytest.mark.parametrize("name", ["roce10", "ib10"])
def test_it_compiles_for_32_bits(name, tmp_path):
    if not compile_in(tmp_path, "cc", "-dumpmachine").startswith("x86_64"):
        pytest.skip("only a compiler for x86-64 has -m32")
    write_sources(tmp_path, PRESETS[name])
    compile_in(tmp_path, *bare(tmp_path), "-m32", "-O2", "-c", *SOURCES)


@pytest.mark.parametrize("name", ["roce10", "ib10"])
def test_a_cpp_program_links_with_it(name, tmp_path):
    write_sources(tmp_path, PRESETS[name])
    source = """
        #include "verbena_driver.h"
        int main() {
            static verbena_hca hca;
            verbena_platform nothing{};
            verbena_connection connection = verbena_default_connection();
            return connection.mtu != 1024 || verbena_open(&hca, &nothing) != VERBENA_ERR_ARGUMENT;
        }
    """
    (tmp_path / "user.cpp").write_text(source)
    compile_in(tmp_path, "cc", "-c", "verbena_driver.c")
    compile_in(tmp_path, "c++", "-std=c++11", *STRICT, "user.cpp", "verbena_driver.o", "-o", "user")
    compile_in(tmp_path, tmp_path / "user")


@pytest.mark.skipif(not GUIDE.parent.exists(), reason="the docs are not installed")
def test_the_board_in_the_guide_links_with_the_example(tmp_path):
    write_sources(tmp_path, PRESETS["roce10"])
    board = GUIDE.read_text().partition("```c\n")[2].partition("```")[0]
    rest = "void board_sleep_us(unsigned us) {}\nvoid board_print(const char *line) {}\n"
    (tmp_path / "board.c").write_text(board + rest)
    compile_in(tmp_path, "cc", "-std=c99", "-Wall", "-Werror", *SOURCES, "board.c")
