"""What a test of the router is given: a far end on each port, each in a subnet of its own."""

from contextlib import contextmanager
from ipaddress import IPv6Address

from verbena.models.spec.headers import Framing
from verbena.models.spec.router import ROUTER_COUNTERS
from verbena.models.wire import Link, Packet, decode
from verbena.sim import Testbed
from verbena.testbench.switch.ends import DROPS, Peer
from verbena.testbench.switch.rig import Rig

BUILD = {"router": 1, "ports": 3, "routes": 8}
SMALLEST = 66
HOST_LID = 0x1A05
"""Every far end has it."""
_SEND_ONLY = 0x04


def gid(subnet, guid=1):
    return IPv6Address(f"fd00:0:0:{subnet:x}::") + guid


class Subnet(Peer):
    """Subnet n lies behind port n. `drops` has the router's counters too, by their names less `rx_`."""

    DROPS = DROPS | {name[3:]: name for name in ROUTER_COUNTERS if name not in ("rx_routed", "rx_for_agents")}

    def __init__(self, rig, number, **options):
        super().__init__(rig, number, **options)
        self.lid, self.gid = HOST_LID, gid(number)

    def packet(self, to, size=90, vl=0, **fields):
        """A new packet through the router, to a far end or a GID."""
        given = {"slid": self.lid, "dlid": self.port.lid, "vl": vl, "sl": vl, "psn": next(self.rig._serials)}
        given |= {"sgid": int(self.gid), "dgid": int(getattr(to, "gid", to))}
        payload = self.rig.random.randbytes(size - SMALLEST)
        return Packet.build(Framing.IB_GLOBAL, _SEND_ONLY, payload=payload, **given | fields).encode()

    def routed(self, *frames, **fields):
        """What should come out here. The wire library makes both CRCs anew, and the ICRC must not change."""
        wanted = []
        for frame in frames:
            packet = decode(frame, Link.INFINIBAND)
            changes = {"slid": self.port.lid, "dlid": self.lid, "hop_limit": packet.grh.hop_limit - 1}
            wanted.append(packet.replace(**changes | fields).encode())
            assert wanted[-1][-6:-2] == frame[-6:-2]
        return wanted


class RouterRig(Rig):
    PEER = Subnet

    def _address(self, number, lid):
        if number:
            self.switch.port(number).set_lid(0x2B10 * number)
            self.switch.route(f"{gid(number, 0)}/64", number, dlid=HOST_LID)


@contextmanager
def rigged(engine, preset, seed, build=BUILD, kind=RouterRig):
    with Testbed(engine, preset, seed=seed, random_start=engine == "rtl") as testbed:
        rig = kind(testbed, **build)
        yield rig
        rig.finish()
