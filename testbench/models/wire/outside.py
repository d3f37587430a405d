"""Packets and programs from outside the project. A test that asks for a missing one is skipped."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from verbena.models.wire import CaptureReader


def samples():
    if not (root := os.environ.get("VERBENA_SAMPLES")):
        pytest.skip("VERBENA_SAMPLES does not name a folder of real captures")
    return Path(root) / "captures"


def sample(name):
    (path,) = samples().glob(f"*/{name}.pcap")
    return path


def wireshark(program, *arguments):
    """Runs one of Wireshark's programs and returns its output."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return subprocess.run([program, *arguments], check=True, capture_output=True, text=True).stdout


def tshark(path, *fields):
    """For each frame, the first value of each field as text."""
    options = [option for field in fields for option in ("-e", field)]
    text = wireshark("tshark", "-n", "-r", path, "-T", "fields", "-E", "occurrence=f", *options)
    return [dict(zip(fields, line.split("\t"), strict=True)) for line in text.splitlines()]


def read(path):
    with CaptureReader(path) as reader:
        return list(reader)
