"""Runs `verbena pcap` as a user would, and scripts small captures for it."""

import contextlib
import io
import json
from ipaddress import IPv4Address

import pytest

from verbena.models.spec.opcodes import Operation
from verbena.models.wire import CaptureWriter, Framing, Link, Packet
from verbena.sim.cli import main

CLIENT, SERVER = IPv4Address("192.0.2.1"), IPv4Address("192.0.2.2")
CLIENT_QP, SERVER_QP = 0x111, 0x222
ACK, RNR, SEQUENCE = 0x1F, 0x2C, 0x60

engines = pytest.mark.parametrize("engine", ["model", "rtl"])


def run(*arguments):
    """The exit status, standard output and standard error."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(["pcap", *map(str, arguments)])
    return status, out.getvalue(), err.getvalue()


def report(command, path, engine="model", *options):
    """The JSON object, with the exit status added."""
    status, out, err = run(command, path, "--engine", engine, "--json", *options)
    assert status in (0, 1), err
    result = json.loads(out)
    assert all(warning in err for warning in result["warnings"])
    return result | {"status": status}


def expect(result, **values):
    assert {key: result[key] for key in values} == values, result


def write(path, frames, link=Link.ETHERNET):
    with CaptureWriter(path, link) as writer:
        for frame in frames:
            writer.write(frame.encode() if isinstance(frame, Packet) else frame)
    return path


def request(opcode, psn, payload=b"", /, **fields):
    route = {"ipv4_src": CLIENT, "ipv4_dst": SERVER, "dest_qp": SERVER_QP}
    packet = Packet.build(Framing.ROCE_V2_IPV4, opcode, psn=psn % (1 << 24), payload=payload, **route)
    return packet.replace(ack_req=packet.opcode.last).replace(**fields)


def answer(opcode, psn, payload=b"", **fields):
    route = {"ipv4_src": SERVER, "ipv4_dst": CLIENT, "dest_qp": CLIENT_QP, "ack_req": 0}
    return request(opcode, psn, payload, **route | fields)


def ack(psn, syndrome=ACK, **fields):
    return answer(Operation.ACKNOWLEDGE, psn, syndrome=syndrome, **fields)
