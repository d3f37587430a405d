"""The server, with a client that is made here."""

import os
import select
import socket
import struct
from errno import ETIMEDOUT

import pytest

from verbena.models.spec.mad import Method
from verbena.models.spec.mad_subnet import SmpAttribute
from verbena.sim import Testbed
from verbena.sim.interop.ibsim import Server
from verbena.sim.subnet import Mad

CONNECT, SET_IS_SM = 1, 9


class Client:
    def __init__(self, server, control, packets):
        self.server, self.control, self.packets = server, control, packets
        control.bind(self.address("ctl7"))
        control.connect(self.address("ctl"))
        packets.bind(self.address("in7"))

    def address(self, suffix):
        return f"\0{self.server.name}:{suffix}\0"

    def exchange(self, end, message, steps=1):
        end.send(message)
        for _ in range(steps):
            self.server.step()
            if select.select([end], [], [], 0)[0]:
                return end.recv(1000)
        return None

    def command(self, kind, data, magic=0xDEADBEEF):
        """The type of the reply, if there is one."""
        reply = self.exchange(self.control, struct.pack("=4I64s", magic, 0, kind, len(data), data))
        return reply and struct.unpack_from("=4I", reply)[2]

    def connect(self, name=b"node0", **options):
        return self.command(CONNECT, struct.pack("=3I32s", 7, 0, 0, name), **options)

    def ask(self, mad):
        """The status and the MAD that come back."""
        self.packets.connect(self.address("out0"))
        reply = self.exchange(self.packets, b"\xff\xff".ljust(32, b"\0") + mad.raw, steps=1000)
        return int.from_bytes(reply[16:20]), Mad(reply[32:])


@pytest.fixture
def client():
    with (
        Testbed("model", "ib10") as tb,
        Server(tb) as server,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as control,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as packets,
    ):
        tb.connect(tb.add_node(), tb.add_switch().port(1))
        yield Client(server, control, packets)


def test_an_answer_keeps_its_transaction_id_and_a_timeout_returns_the_request(client):
    assert client.connect() == CONNECT
    near, nowhere = (
        Mad.directed(route, Method.GET, SmpAttribute.NODE_DESCRIPTION, tid=5 << 32) for route in ([1], [1, 2])
    )
    status, answer = client.ask(near)
    assert (status, answer.tid, answer.data.rstrip(b"\0")) == (0, 5 << 32, b"switch0")
    assert client.ask(nowhere) == (ETIMEDOUT, nowhere)


def test_bad_messages_are_refused_or_dropped(client):
    assert client.exchange(client.control, b"short") is None
    assert client.command(SET_IS_SM, b"\1") == 0
    assert client.connect(b"nobody") == 0
    assert client.connect(magic=0) == 0
    assert client.connect() == CONNECT
    assert client.command(99, b"") == 0


def test_another_users_process_is_not_served(client, monkeypatch):
    other = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other)
    assert client.connect() is None


def test_two_servers_cannot_meet(client):
    with Server(Testbed("model", "ib10")) as second:
        assert second.name != client.server.name
