"""A small subnet that is managed by hand, one MAD at a time."""

from verbena.models.spec.mad import Method, Status
from verbena.models.spec.mad_subnet import PORT_INFO, SmpAttribute
from verbena.models.spec.port import PortState
from verbena.sim import Testbed
from verbena.sim.subnet import Mad

LEFT, RIGHT, B = [1], [1, 3], [1, 3, 2]
"""Directed routes from `a`."""
A_LID, LEFT_LID, RIGHT_LID, B_LID = 1, 2, 3, 4


class Chain:
    """`a` is on port 1 of `left`, whose port 3 goes to port 4 of `right`, which has `b` on port 2."""

    def __init__(self, engine="model", preset="ib10", **switch):
        self.tb = tb = Testbed(engine, preset)
        self.a, self.b = tb.add_node("a"), tb.add_node("b")
        self.left, self.right = tb.add_switch("left", **switch), tb.add_switch("right", **switch)
        tb.connect(self.a, self.left.port(1))
        self.trunk = tb.connect(self.left.port(3), self.right.port(4))
        tb.connect(self.right.port(2), self.b)

    def ask(self, mad, to=None, **options):
        answers = []
        self.a.firmware.request(mad, to, answers.append, **options)
        self.tb.run_until(lambda: answers)
        return answers[0]

    def get(self, route, attribute, modifier=0, **fields):
        answer = self.ask(Mad.directed(route, Method.GET, attribute, modifier=modifier, **fields))
        assert answer.status == Status.OK
        return answer.data

    def set(self, route, attribute, data, modifier=0, status=Status.OK, **fields):
        answer = self.ask(Mad.directed(route, Method.SET, attribute, data, modifier=modifier, **fields))
        assert answer.status == status
        return answer.data

    def port_info(self, route, port=0, **fields):
        return PORT_INFO.unpack(self.get(route, SmpAttribute.PORT_INFO, port, **fields))

    def change(self, route, port=0, status=Status.OK, **changes):
        """Sets some fields of PortInfo, and returns the answer's."""
        fields = self.port_info(route, port) | {"state": 0, "physical_state": 0} | changes
        return PORT_INFO.unpack(
            self.set(route, SmpAttribute.PORT_INFO, PORT_INFO.pack(**fields), port, status)
        )

    def up(self):
        """Gives all four their LIDs and routes, with `a` as the manager, and makes the ports Active."""
        for route, lid in (([], A_LID), (LEFT, LEFT_LID), (RIGHT, RIGHT_LID), (B, B_LID)):
            self.change(route, lid=lid, sm_lid=A_LID)
        for route, ports in ((LEFT, [0xFF, 1, 0, 3, 3]), (RIGHT, [0xFF, 4, 4, 0, 2])):
            self.set(route, SmpAttribute.LINEAR_TABLE, bytes(ports).ljust(64, b"\xff"))
        for state in (PortState.ARMED, PortState.ACTIVE):
            for route, port in (([], 1), (LEFT, 1), (LEFT, 3), (RIGHT, 4), (RIGHT, 2), (B, 1)):
                self.change(route, port, state=state)
        return self
