"""How a frame gets its priority and its lane."""

from itertools import product

from verbena.models.spec import ethernet as e
from verbena.sim.verbs.priorities import nibbles
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.frames import PLAIN, ROCE_V1, V4, V6


def priorities_of(rig, a, b, frames):
    """Finds each bit of them in turn, by whether a frame gets past a pause of lane 1."""
    found = dict.fromkeys(frames, 0)
    for bit in (1, 2, 4):
        a.map_lanes({priority: 1 for priority in range(e.PRIORITIES) if priority & bit})
        b.stop(1)
        a.send(*frames)
        rig.settle()
        passed = b.take()
        b.go()
        for frame in (held := b.take()):
            found[frame] |= bit
        assert sorted(passed + held) == sorted(frames)
    return list(found.values())


@case(wide=True)
def the_dscp_gives_the_priority_by_its_map(rig):
    a, b = rig.plug_in(2)
    kinds = list(product((V4, V6, ROCE_V1), (None, 2)))
    frames = []
    for dscp in range(64):
        kind, pcp = kinds[dscp % len(kinds)]
        frames.append(a.frame(b, 64, dscp=dscp, ecn=rig.random.randrange(4), kind=kind, pcp=pcp))
    assert priorities_of(rig, a, b, frames) == [dscp >> 3 for dscp in range(64)]
    table = rig.random.choices(range(16), k=64)
    for word in range(e.DSCP_MAP.count):
        a.port.write(e.DSCP_MAP, word, priorities=nibbles(table[8 * word :][:8]))
    assert priorities_of(rig, a, b, frames) == [each % 8 for each in table]


@case
def without_a_dscp_the_tag_gives_the_priority_or_else_the_port(rig):
    a, b = rig.plug_in(2)
    for by_pcp, other, kinds in ((0, 6, [PLAIN]), (1, 3, [PLAIN, V4, V6, ROCE_V1])):
        a.port.write(e.PRIORITY, by_pcp=by_pcp, other=other)
        tags = list(product(kinds, (None, *range(8))))
        frames = [a.frame(b, 64, kind=kind, pcp=pcp) for kind, pcp in tags]
        assert priorities_of(rig, a, b, frames) == [other if pcp is None else pcp for _, pcp in tags]


@case(wide=True)
def a_frame_leaves_in_the_lane_that_its_input_gave_it(rig):
    a, b = rig.plug_in(2)
    b.stop(*rig.lanes)
    sent = []
    for lane in range(16):
        a.map_lanes({0: lane})
        before = [b.port.queued(each) for each in rig.lanes]
        sent += a.stream(b, 1, 64, dscp=0)
        rig.settle()
        before[lane if lane in rig.lanes else 0] += 1
        assert [b.port.queued(each) for each in rig.lanes] == before, f"lane {lane}"
    b.go()
    assert sorted(b.take()) == sorted(sent)
