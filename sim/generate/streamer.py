"""The files that make up a generated streamer."""

from dataclasses import asdict
from pathlib import Path

from verbena.models.spec.streamer import StreamerParameters
from verbena.sim.dcb.dcqcn import Dcqcn
from verbena.sim.generate.files import verilog_files
from verbena.sim.generate.header import streamer_header
from verbena.sim.generate.reference import streamer_reference
from verbena.sim.toolchain import Design

TOP = "verbena_streamer"
HEADER = f"{TOP}.h"
RECEIVER = Path(__file__).parent / "receiver" / "verbena_receive.c"


def streamer_design(params: StreamerParameters) -> Design:
    from verbena.hdl.streamer.top import Streamer

    settings = {}
    if params.dcqcn != "none":
        settings = Dcqcn.named(params.dcqcn, params.link_gbps)._registers(params.clock_mhz)
    writes = tuple((each.offset, each.record.encode(**fields)) for each, fields in settings.items())
    return Design(TOP, Streamer, params, writes)


def streamer_files(params: StreamerParameters) -> dict[str, str]:
    return verilog_files(streamer_design(params), asdict(params)) | {
        HEADER: streamer_header(params),
        RECEIVER.name: RECEIVER.read_text(),
        "protocol.md": streamer_reference(),
    }
