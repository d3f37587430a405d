"""The example receiver's command line. `verbena interop rxe` runs the rest of it."""

import subprocess
from pathlib import Path

import pytest

from verbena.models.spec.presets import Parameters
from verbena.models.spec.streamer import StreamerParameters
from verbena.sim.generate.header import hca_header, streamer_header
from verbena.sim.generate.streamer import HEADER, RECEIVER

pytestmark = pytest.mark.skipif(
    not Path("/usr/include/infiniband/verbs.h").exists(), reason="libibverbs-dev is not installed"
)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """It is built with the HCA's header too, which must not clash."""
    folder = tmp_path_factory.mktemp("receiver")
    (folder / HEADER).write_text(streamer_header(StreamerParameters()))
    (folder / "hca.h").write_text(hca_header(Parameters()))
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE=", "-include", "hca.h", "-I."]
    subprocess.run(["cc", *flags, "-o", "receive", RECEIVER, "-libverbs"], cwd=folder, check=True)
    return folder / "receive"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("--help", 0, "usage:"),
        ("", 2, "usage:"),
        ("--fast", 2, "unrecognized option"),
        ("camera", 1, "camera is not an IPv4 address"),
        ("--ring 5000", 1, "--ring is 5000; it must be a power of two"),
        ("--ring 1M", 1, "--ring is 1M"),
        ("--timeout 0", 1, "--timeout is 0; it must be a number from 1 to 31"),
        ("--count -1", 1, "--count is -1"),
        ("--lossless 0x100", 1, "--lossless is 0x100"),
        ("--output no/such/file 127.0.0.1", 1, "no/such/file: No such file"),
    ],
)
def test_what_cannot_be_used_is_named(program, arguments, status, cause, tmp_path):
    done = subprocess.run(
        [program, *arguments.split()], capture_output=True, text=True, check=False, cwd=tmp_path
    )
    assert done.returncode == status
    assert cause in done.stdout + done.stderr
