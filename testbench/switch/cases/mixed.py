"""Random traffic through random tables, with everything at once."""

from collections import Counter

from verbena.models.spec.port import FIRST_MULTICAST_LID
from verbena.testbench.switch.case import case
from verbena.testbench.switch.frames import changed, flipped


class Mix:
    """Sets the tables at random, and keeps account of what each good packet should become."""

    def __init__(self, rig):
        self.rig, draw, lanes = rig, rig.random, rig.params.lanes
        self.peers = [
            rig.plug(rate=rig.half_rate if number % 3 == 2 else None) for number in range(rig.params.ports)
        ]
        ends = [rig.host, *self.peers]
        self.routes = {end.lid: [end] for end in ends} | {99: []}
        for lid in range(FIRST_MULTICAST_LID, FIRST_MULTICAST_LID + 4):
            self.routes[lid] = draw.sample(ends, draw.randint(2, 4))
            rig.switch.group(lid, [end.number for end in self.routes[lid]])
        self.maps = {}
        for b in self.peers:
            tables = [[(vl, draw.randint(1, 80)) for vl in draw.sample(range(lanes), n)] for n in (lanes, 1)]
            b.port.arbitrate(*tables)
            b.port.configure(high_limit=draw.randrange(3))
            for a in ends:
                self.maps[a, b] = [*draw.choices(range(lanes), k=15), 15]
                rig.switch.map_sls(a.number, b.number, self.maps[a, b])
        self.wanted = {end: [] for end in ends}
        self.drops = {end: Counter() for end in ends}

    def send(self, source, most):
        draw = self.rig.random
        lid, sl = draw.choice(list(self.routes)), draw.randrange(16)
        vl = draw.randrange(self.rig.params.lanes) if source.number else 0
        packet = source.packet(lid, self.rig.some_size(most), vl, sl=sl)
        if lid != self.rig.host.lid and sl != 15 and draw.random() < 0.1:
            self._spoil(source, packet)
            return
        source.send(packet)
        dests = [end for end in self.routes[lid] if end is not source]
        self.drops[source]["relay"] += not dests
        for dest in dests:
            if (vl := self.maps[source, dest][sl] if dest.number else 0) == 15:
                self.drops[source]["relay"] += 1
            else:
                self.wanted[dest].append(changed(packet, vl=vl))

    def _spoil(self, source, packet):
        draw = self.rig.random
        short, giant = packet[: draw.randrange(9, len(packet))], packet + draw.randbytes(draw.randint(1, 99))
        wrong = draw.choice((packet, flipped(packet, draw.randrange(8, len(packet))), short, giant))
        source.send(wrong, bad=wrong is packet)
        self.drops[source]["marked" if wrong is packet else "errors"] += 1

    def run(self, rounds, most):
        rig, draw = self.rig, self.rig.random
        for _ in range(rounds):
            for source in [*self.peers * 12, rig.host]:
                self.send(source, min(most, 1000) if source is rig.host else most)
            rig.switch.paused = draw.random() < 0.3
            rig.tb.run(draw.uniform(0, 4) * rig.wire_ns(most))
        rig.switch.paused = False
        rig.settle()
        assert sorted(packet for packet, _ in rig.host.take()) == sorted(self.wanted[rig.host])
        for peer in self.peers:
            assert sorted(frame.data for frame in peer.take_frames() if not frame.bad) == sorted(
                self.wanted[peer]
            )
        for end, drops in self.drops.items():
            assert end.drops() == +drops


@case(wide=True)
def random_traffic(rig):
    Mix(rig).run(rounds=12, most=4222)


@case(wide=True)
def random_short_packets(rig):
    Mix(rig).run(rounds=16, most=130)


@case(cocotb=True)
def a_little_random_traffic(rig):
    Mix(rig).run(rounds=2, most=300)
