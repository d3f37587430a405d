"""Mutated frames into every port of a switch, under its scoreboard."""

import random

from verbena.models.spec.opcodes import OPCODES
from verbena.models.spec.port import FIRST_MULTICAST_LID
from verbena.models.wire import Framing, Packet
from verbena.sim.verbs.addresses import mac_text
from verbena.testbench.hostile.frames import Draft, Route, sealed
from verbena.testbench.hostile.mutations import Editor
from verbena.testbench.switch.case import rigged

_ROUND = 24
_BROADCAST = (1 << 48) - 1


def _infiniband(rig, choose, source, dest):
    lid = choose.choice([dest.lid] * 3 + [FIRST_MULTICAST_LID])
    lane = choose.randrange(rig.params.lanes)
    framing = choose.choice([Framing.IB_LOCAL, Framing.IB_GLOBAL])
    return Packet.build(framing, 0, dlid=lid, slid=source.lid, sl=lane, vl=lane)


def _ethernet(rig, choose, source, dest):
    framing, fields = choose.choice(
        [
            (Framing.ROCE_V1, {}),
            (Framing.ROCE_V2_IPV4, {"ipv4_dst": 10 << 24 | dest.number << 8 | 1}),
            (Framing.ROCE_V2_IPV6, {"ipv6_dst": (0xFD00_0000 | dest.number) << 96 | 1}),
        ]
    )
    fields |= {"vlan_vid": 7} if choose.random() < 0.3 else {}
    to = choose.choice([dest.mac, dest.mac, source.gateway, source.gateway, _BROADCAST])
    return Packet.build(framing, 0, eth_dst=to, eth_src=source.mac, **fields)


def _plug_in(rig):
    peers = rig.plug_in(rig.params.ports)
    if rig.params.infiniband:
        rig.switch.group(FIRST_MULTICAST_LID, [peer.number for peer in peers[:3]])
    for peer in () if rig.params.infiniband else peers:
        rig.switch.route(f"10.0.{peer.number}.0/24", [peer.hop])
        rig.switch.route(f"fd00:{peer.number}::/32", [peer.hop])
    return peers


def run(params, seed, count, progress, *, waves=None, capture=None):
    """A switch has many wires, and gives no capture."""
    """`params` are those of an HCA beside the switch."""
    choose = random.Random(f"{seed} hostile switch")
    edit, infiniband = Editor(choose, route_weight=12), params.infiniband
    with rigged("rtl", params, seed=seed, waves=waves, random_start=True) as rig:
        peers = _plug_in(rig)
        for number in range(count):
            source, dest = choose.sample(peers, 2)
            route = Route((_infiniband if infiniband else _ethernet)(rig, choose, source, dest))
            payload = choose.randbytes(choose.randrange(choose.choice([8, 64, 300])))
            draft = Draft(route, {"opcode": choose.choice(list(OPCODES)), "psn": number}, payload)
            frame = draft.frame()
            for _ in range(choose.randint(1, 3)):
                edit(draft, frame)
            source.send(sealed(frame, infiniband))
            if number % _ROUND == 0:
                rig.tb.run(rig.wire_ns(100 * _ROUND) / 2)
                progress(number / count)
        rig.recover() if infiniband else rig.settle()
        copies = sum(len(peer.take_frames()) for peer in peers) + len(rig.host.take())
        drops = sum(sum(end.drops().values()) for end in (rig.host, *peers))
        for peer in () if infiniband else peers:  # A mutant's source address may have taken its entry.
            rig.switch.station(mac_text(peer.mac), peer.number)
        for source, dest in zip(peers, peers[1:] + peers[:1], strict=True):
            sent = source.stream(dest, 2)
            rig.settle()
            assert dest.take() == sent, f"port {source.number} no longer reaches port {dest.number}"
        cycles = round(rig.tb.now_ns / rig.cycles_ns(1))
    return f"{count:,} mutants: {copies:,} copies left the switch, and it counted {drops:,} drops", cycles
