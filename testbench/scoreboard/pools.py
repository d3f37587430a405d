"""The receive pool on each kind of link: which frames it may turn away, and what they then count as."""

from collections import deque

from verbena.models.golden.infiniband import ALSO_PORT_ERRORS, refused_as
from verbena.models.golden.lossless.priorities import WITH_DSCP
from verbena.models.spec.headers import ETH, VLAN, EtherType
from verbena.sim.engines import wire_ns
from verbena.testbench.scoreboard.mismatch import require
from verbena.testbench.scoreboard.timing import FEW_CYCLES


class Pool:
    """Ethernet's, which the pause checker follows. Its frames are that checker's arrivals."""

    def __init__(self, world):
        self._world, self._checker = world, world.pauses
        self._leaving = deque()

    def lane(self, packet, arrival):
        """None if the frame ends before its priority does, and so may have any."""
        frame = arrival.frame
        ethertype = int.from_bytes(frame[ETH.size - 2 : ETH.size])
        needed = {EtherType.VLAN: VLAN.size + 2} | dict.fromkeys(WITH_DSCP, 2)
        return arrival.lane if len(frame) >= ETH.size + needed.get(ethertype, 0) else None

    def commit(self, arrival):
        if arrival:
            self._free_blocks(arrival)

    def drop(self, arrival, counter):
        """`counter` is that of the check which the frame fails, if any. A pause frame has no arrival."""
        if arrival:
            self._free_blocks(arrival)
            self._checker.release(self._world.cycle, arrival)
        require(
            counter or self._checker.may_refuse(arrival),
            f"a good frame is dropped with at most {self._checker.model.buffer.total} blocks in use",
        )
        self._world.count(counter or "rx_buffer_overflow")

    def looked_up(self, arrival):
        self._leaving.append((self._world.cycle, arrival))

    def rest(self):
        self._leaving.clear()
        self._checker.rest(self._world.cycle)

    def _free_blocks(self, arriving):
        """A frame has surely left the pool once the next one has been looked up."""
        world = self._world
        start = world.cycle - world.cycles(wire_ns(len(arriving.frame), world.params)) - FEW_CYCLES
        while len(self._leaving) > 1 and self._leaving[1][0] < start:
            self._checker.release(world.cycle, self._leaving.popleft()[1])


class VirtualLanes:
    """InfiniBand's, which the link checker follows. Its frames are that checker's arrivals."""

    def __init__(self, world):
        self._world, self._checker = world, world.port.checker
        self._leaving = None

    def lane(self, packet, arrival):
        return self._world.shared.port.lane(packet)

    def commit(self, arrival):
        faults = " or ".join(sorted(filter(None, arrival.possible)))
        require(None in arrival.possible, f"a frame is committed that should count as {faults}")
        self._checker.decide(arrival, None)

    def drop(self, arrival, counter):
        world, checker = self._world, self._checker
        outcomes = {
            each: refused_as(each) if each else counter for each in arrival.possible if each or counter
        }
        require(outcomes, "a good frame is dropped although its VL has room")
        if len(outcomes) == 1:
            checker.decide(arrival, *outcomes)
        counters = sorted(set(outcomes.values()))
        world.count(counters[0])
        if len(counters) > 1:
            world.inexact.update(counters)
        if None in outcomes and counter in ALSO_PORT_ERRORS:
            checker.counters["port_rcv_errors"] += 1
            checker.inexact.update(["port_rcv_errors"] if len(outcomes) > 1 else [])
        # Its blocks are given back one at a time.
        checker.release(world.cycle + len(arrival.frame) // world.params.beat_bytes, arrival)

    def looked_up(self, arrival):
        """A frame has surely left the pool once the next one has been looked up."""
        if self._leaving:
            self._checker.release(self._world.cycle, self._leaving)
        self._leaving = arrival

    def rest(self):
        world = self._world
        if self._leaving:
            self._checker.release(world.cycle - world.longest_pause, self._leaving)
        self._leaving = None
        self._checker.rest(world.cycle)
