"""The table at its default size, and routes and LIDs that change under packets."""

import pytest

from verbena.testbench.switch.router.rig import HOST_LID, SMALLEST, RouterRig, gid, rigged
from verbena.testbench.switch.test_cases import SEED

engines = pytest.mark.parametrize("engine", ["model", pytest.param("rtl", marks=pytest.mark.thorough)])


class RacingRig(RouterRig):
    """It has no scoreboard, which would allow a packet only the way that it had at its first beat."""

    SCOREBOARD = staticmethod(lambda: None)


@engines
def test_each_of_the_default_32_routes_is_in_use(engine):
    with rigged(engine, "ib10", SEED, {"router": 1}) as rig:
        a, b, c, d = rig.plug_in(4)
        hosts = {gid(2, 100 + n): ((b, c)[n % 2], {"dlid": 100 + n, "sl": n % 8 * 2}) for n in range(27)}
        for address, (end, hop) in hosts.items():
            rig.switch.route(str(address), end.number, **hop)
        rig.switch.route("::/0", d.number, dlid=777, sl=1)
        assert list(rig.switch.routes).index("::/0") == 31 == rig.params.routes - 1

        wanted = {end: end.routed(*a.stream(end, 1)) for end in (b, c, d)}
        wanted[a] = a.routed(*d.stream(a, 1))
        for address, (end, hop) in hosts.items():
            wanted[end] += end.routed(*a.stream(address, 1, SMALLEST), **hop)
        rig.settle()
        wanted[d] += d.routed(*a.stream(gid(9), 2), dlid=777, sl=1, vl=1)
        rig.settle()
        assert {end: end.take() for end in wanted} == wanted

        rig.switch.route("::/0", None)
        a.stream(gid(9), 1)
        rig.settle()
        assert a.drops() == {"no_route": 1, "relay": 1}


@engines
def test_a_packet_gets_all_of_the_old_route_or_all_of_the_new(engine, monkeypatch):
    with rigged(engine, "ib10", SEED, kind=RacingRig) as rig:
        a, b, c = rig.plug_in(3)
        hops, target = {b: {"dlid": 0x1111, "sl": 2}, c: {"dlid": 0x2222, "sl": 4}}, gid(9)
        rig.switch.route(str(target), c.number, **hops[c])
        monkeypatch.setattr(rig.switch, "_flush", lambda: None)  # An open wire sends nothing during a read.
        for number, (old, new) in enumerate([(c, b), (b, c)] * 10):
            sent = a.stream(target, 16, SMALLEST)
            rig.tb.run(rig.cycles_ns(30 + number))
            rig.switch.route(str(target), new.number, **hops[new])
            rig.settle()
            early, late = old.take(), new.take()
            assert 0 < len(early) < len(sent)
            assert early == old.routed(*sent[: len(early)], **hops[old])
            assert late == new.routed(*sent[len(early) :], **hops[new])


@engines
def test_waiting_packets_keep_their_hop_and_have_either_slid(engine):
    with rigged(engine, "ib10", SEED, kind=RacingRig) as rig:
        a, b, c = rig.plug_in(3)
        b.wire.partner.hold(0)
        sent, old = a.stream(b, 34, 4162), b.port.lid
        rig.settle()
        early = b.take()
        assert len(early) < len(sent)
        assert not a.wire.partner.waiting
        b.port.set_lid(0x4321)
        rig.switch.route(f"{gid(2, 0)}/64", c.number, dlid=HOST_LID + 1)
        b.wire.partner.release(0)
        rig.recover()
        for came, left in zip(sent, early + b.take(), strict=True):
            assert [left] in (b.routed(came), b.routed(came, slid=old))
