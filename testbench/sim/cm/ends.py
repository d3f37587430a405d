"""A client and a server for tests of the connection manager, and ways to pick out its packets."""

import pytest

from verbena.models.spec.cm import LAYOUTS, Message
from verbena.models.spec.mad import MgmtClass
from verbena.sim import Testbed, cm, verbs
from verbena.sim.subnet import Mad
from verbena.testbench.sim.pair import SMALL, Side

PORT = 7471
TRY_NS = 4096 << 5
"""The default time between a message's tries."""


def name(packet):
    """That of the message in a packet, or None."""
    if "deth" in packet and packet.bth.dest_qp == 1 and packet.payload[1:2] == bytes([MgmtClass.CONNECTION]):
        return Message(Mad(packet.payload).attribute).name
    return None


def of(kind):
    return lambda packet: name(packet) == kind


def fields(packet):
    mad = Mad(packet.payload)
    return LAYOUTS[mad.attribute].unpack(mad.data)


def edit(**changes):
    """For `wire.rewrite`: changes fields of a message, or of its MAD's header."""

    def change(packet):
        mad, body = Mad(packet.payload), fields(packet)
        header = {key: value for key, value in changes.items() if key not in body}
        data = LAYOUTS[mad.attribute].pack(**{key: changes.get(key, value) for key, value in body.items()})
        return packet.replace(payload=mad.replace(data, **header).raw)

    return change


def state(qp):
    return qp.query().qp_state.name


def failure(connection):
    with pytest.raises(cm.ConnectError) as caught:
        connection.wait()
    assert connection.state is cm.State.CLOSED
    return caught.value


def exchange(one, other):
    """A SEND each way between two sides' QPs, which must arrive."""
    for sender, receiver, text in ((one, other, b"there"), (other, one, b"back!")):
        sender.mr.array[:5] = list(text)
        receiver.qp.post_recv(verbs.RecvWR([receiver.mr.sge(100, 5)]))
        sender.qp.post_send(verbs.SendWR(sg_list=[sender.mr.sge(0, 5)]))
        assert [wc.status.name for side in (sender, receiver) for wc in side.cq.wait()] == ["SUCCESS"] * 2
        assert bytes(receiver.mr.array[100:105]) == text


class Ends:
    """`a` connects to `b`, which listens with the options given."""

    def __init__(self, testbed=None, nodes=None, qp_options=None, **options):
        self.tb = testbed or Testbed("model", SMALL)
        self.a, self.b = (
            Side(node, **qp_options or {}) for node in nodes or self.tb.nodes or self.tb.back_to_back()
        )
        self.wire = self.a.node.wire
        self.tap = self.wire and self.wire.tap()
        self.listener = cm.listen(self.b.node, PORT, **options)

    def call(self, address=None, port=PORT, qp=None, **options):
        self.client = cm.connect(qp or self.a.qp, address or self.b.node.gid, port, **options)
        return self.client

    def establish(self, address=None, accept=None, **options):
        self.call(address, **options)
        self.server = self.listener.accept(self.b.qp, **accept or {})
        self.client.wait()
        self.server.wait()
        return self

    def exchange(self):
        exchange(self.a, self.b)

    def part(self):
        self.client.disconnect()
        self.client.wait_closed()
        self.server.wait_closed()
        assert (self.client.error, self.server.error) == (None, None)
        assert (state(self.a.qp), state(self.b.qp)) == ("ERR", "ERR")

    def seen(self):
        """The names of the messages sent so far, in one string."""
        return " ".join(filter(None, map(name, self.tap.packets)))

    def sent(self, kind):
        return [fields(packet) for packet in self.tap.packets if name(packet) == kind]
