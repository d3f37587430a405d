"""The port goes down before it is Active."""

from verbena.models.spec import port
from verbena.testbench.hca.case import IB_NARROW, case
from verbena.testbench.hca.cases.infiniband.states import PORT_ERR
from verbena.testbench.hca.cases.infiniband.support import ARMED, DOWN, INIT, enters, write_now
from verbena.testbench.hca.cases.support import counting, events, row


@case(presets=IB_NARROW)
def a_port_that_is_disabled_in_init_or_armed_goes_down_and_comes_back_to_init(rig):
    rig.tb.open_wire(rig.a, activate=False)
    for state in (INIT, ARMED):
        with row(state.name), counting(rig.a.port, link_downed=1):
            write_now(rig.a, port.PORT_MOVE, state=state)
            enters(rig, state)
            write_now(rig.a, port.PORT_CONTROL, disabled=1)
            enters(rig, DOWN)
            rig.tb.run(rig.quiet_ns)
            assert events(rig.a) == PORT_ERR
            write_now(rig.a, port.PORT_CONTROL, disabled=0)
            enters(rig, INIT)
