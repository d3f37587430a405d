"""The native harness's Ethernet switches, around relays."""

import pytest

from verbena.models.spec.presets import preset
from verbena.models.spec.switch import switch_preset
from verbena.models.wire import pause_frame
from verbena.sim import DeviceError, HostBus
from verbena.sim.engines.native import NativeEngine
from verbena.testbench.sim.engines.relay import Relay
from verbena.testbench.sim.engines.test_native_infiniband import Watched


def relay():
    engine = NativeEngine(preset("roce10"), HostBus(), switch_top=Relay)
    return Watched(engine, switch_preset("roce10", ports=2), gbps=10)


def test_pauses_on_a_carried_wire_never_wake_python():
    ring = relay()
    ring.phys[2].bypass(ring.phys[1], 100, False)
    ring.phys[1].receive(pause_frame(1, {3: 0xFFFF}), False)
    assert ring.run(10_000) == 1
    assert len(ring.entered) > 50


@pytest.mark.parametrize("port", [0, 1])
def test_no_port_may_leave_a_gap(port):
    ring = relay()
    ring.set("gap", 1)
    ring.phys[1].receive(bytes(64), False) if port else ring.device.send(bytes(64), 1, False)
    with pytest.raises(DeviceError, match=f"m_axis_tx{2 * port} left a gap inside a frame"):
        ring.run(1000)
