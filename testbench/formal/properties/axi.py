"""The AXI rules, at the HCA's two buses and between the streamer and its HCA."""

from amaranth.hdl import Cat, Signal

from verbena.hdl.host import axi
from verbena.hdl.host.dma import DmaRead, DmaWrite
from verbena.hdl.host.lite import LiteSlave
from verbena.hdl.stream.flow import fire
from verbena.hdl.streamer.driver import Driver
from verbena.models.spec.presets import preset
from verbena.models.spec.streamer import streamer_preset
from verbena.testbench.formal.proof import Break, proof

BUILDS = {"narrow": {"params": preset("roce10")}, "wide": {"params": preset("roce10", width=128)}}
_CLIENTS = 3


def _keeps(p, bus, prefix):
    names = [name for name in bus.signature.members if name.startswith(prefix)]
    payload = [getattr(bus, name) for name in names if not name.endswith(("valid", "ready"))]
    return p.keeps_offer(getattr(bus, f"{prefix}valid"), getattr(bus, f"{prefix}ready"), payload)


def _moves(bus, prefix):
    return getattr(bus, f"{prefix}valid") & getattr(bus, f"{prefix}ready")


@proof(Break("host.dma", 'offered.ready.eq(getattr(bus, prefix + "ready"))', "offered.ready.eq(1)"), **BUILDS)
def axi_reads(p, params):
    """Each client's bursts go out once, under its ID, and it hears only the beats of that ID."""
    dma = p.add(DmaRead(params, _CLIENTS))
    bus = dma.bus
    p.holds(_keeps(p, bus, "ar"))
    for number, client in enumerate(dma.clients):
        p.given(p.keeps(client.burst))
        sent = _moves(bus, "ar") & (bus.arid == number)
        p.holds(p.count(2, fire(client.burst), down=sent) == bus.arvalid & (bus.arid == number))
        p.holds(client.beats.valid == p.past(bus.rvalid & (bus.rid == number)))
    p.reaches(p.lasted(bus.arvalid & ~bus.arready & (bus.arid == 2), 2) & p.ever(_moves(bus, "ar")))


@proof(
    Break("host.dma", "owners.o.ready.eq(free & moving & last)", "owners.o.ready.eq(free & moving)"), **BUILDS
)
def axi_writes(p, params):
    """The data of each burst is its own client's, whole, and in the order of the addresses."""
    dma = p.add(DmaWrite(params, _CLIENTS))
    bus, which = dma.bus, p.fixed(Signal(3))
    for number, client in enumerate(dma.clients):
        p.m.d.comb += client.beats.p.data[:2].eq(number)
        p.given(p.keeps(client.burst) & p.keeps(client.beats))
    p.holds(_keeps(p, bus, "aw"))
    p.holds(_keeps(p, bus, "w"))

    # Any one of every eight bursts is followed on both channels.
    addressed, written = _moves(bus, "aw"), _moves(bus, "w")
    bursts, ends = p.count(4, addressed), p.count(4, written & bus.wlast)
    client = p.fixed(Signal(2))
    p.given(bus.awid == client, when=bus.awvalid & (bursts[:3] == which))
    p.holds(bus.wdata[:2] == client, when=bus.wvalid & (ends[:3] == which))
    p.reaches(written & ~bus.wlast & (ends == 2) & (which == 2) & (client == 1) & (bursts == 4))


@proof(Break("host.lite", "has_address & has_value & ~bus.bvalid", "has_address & has_value"))
def axi_lite_slave(p):
    """Each request gets one answer, and none comes unasked."""
    bus = axi.lite_master().create()
    p.free(
        *(getattr(bus, name) for name, member in bus.signature.members.items() if member.flow.name == "Out")
    )
    slave = LiteSlave(p.m, bus, ready=(ready := p.free(Signal())))
    p.free(slave.data, slave.wait)
    p.given(Cat(_keeps(p, bus, channel) for channel in ("aw", "w", "ar")).all())
    p.holds(_keeps(p, bus, "b") & _keeps(p, bus, "r"))
    addresses, values = (p.count(3, _moves(bus, channel), down=_moves(bus, "b")) for channel in ("aw", "w"))
    reads = p.count(2, _moves(bus, "ar"), down=_moves(bus, "r"))
    p.holds(addresses.any() & values.any(), when=bus.bvalid)
    p.holds(reads == 1, when=bus.rvalid)
    p.holds(~p.lasted(addresses.any() & values.any() & ready & ~bus.bvalid, 1))
    p.holds(~p.lasted(reads.any() & ~slave.wait & ~bus.rvalid, 3))
    p.reaches((addresses == 2) & (values == 2) & bus.rvalid)


@proof(Break("streamer.driver", "access.valid & ~begun & wanted", "access.valid & wanted"))
def axi_lite_master(p):
    """The streamer's driver has one access under way at a time."""
    driver = p.add(Driver(streamer_preset("roce10"), ()))
    bus = driver.bus
    p.fixed(driver.call, driver.own)
    addresses, values = (p.count(2, _moves(bus, channel), down=bus.bvalid) for channel in ("aw", "w"))
    reads = p.count(2, _moves(bus, "ar"), down=bus.rvalid)
    p.given(addresses.any() & values.any(), when=bus.bvalid)
    p.given(reads.any(), when=bus.rvalid)
    p.holds(Cat(_keeps(p, bus, channel) for channel in ("aw", "w", "ar")).all())
    p.holds((addresses + reads <= 1) & (values + reads <= 1))
    p.reaches(bus.bvalid & p.ever(bus.wvalid & ~bus.wready))
