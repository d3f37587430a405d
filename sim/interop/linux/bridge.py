"""Joins the guest's network interface to a node or a streamer, and gives the two their turns."""

from collections.abc import Callable

from verbena.sim.errors import WaitError
from verbena.sim.interop.linux.machine import Machine
from verbena.sim.interop.programs import ProgramError
from verbena.sim.port import End
from verbena.sim.testbed import Testbed

_TURN_NS = 4000
"""How long the node runs between two of the guest's turns: about what it takes to answer a packet."""
_TIMEOUT_NS = 5e6
"""While all is idle, that is 5 s of the guest's time."""
_SHORTEST_FRAME = 60


class Bridge:
    """The guest has its turns whenever the testbed runs, and they take no simulated time.

    From now on a wait for one of its terminals runs the testbed too.
    """

    def __init__(self, machine: Machine, testbed: Testbed, end: End) -> None:
        self._machine, self._testbed = machine, testbed
        self.wire = testbed.open_wire(end)
        for terminal in machine.terminals:
            terminal.wait = self.wait
        self._tick()

    def wait(self, done: Callable[[], object], otherwise: str) -> None:
        """Runs both until `done()`. The limit is simulated time, so that any engine and host can meet it."""
        if not done():
            self._turn()
        try:
            self._testbed.run_until(done, timeout_ns=_TIMEOUT_NS)
        except WaitError:
            raise ProgramError(f"{otherwise} after {_TIMEOUT_NS / 1000:g} us of simulated time") from None

    def settle(self) -> None:
        """Runs until all that is on its way has arrived, and has had its answer."""
        passed, deadline_ns = -1, self._testbed.now_ns + _TIMEOUT_NS
        while passed != self.wire._passed and self._testbed.now_ns < deadline_ns:
            passed = self.wire._passed
            self._testbed.run(max(self.wire._free_ns - self._testbed.now_ns, 0) + _TURN_NS)

    def _tick(self) -> None:
        # Turns while its frames are still on their way would only use up the guest's timers.
        if self.wire.received or self.wire._free_ns <= self._testbed.now_ns:
            self._turn()
        self._testbed._at(self._testbed.now_ns + _TURN_NS, self._tick)

    def _turn(self) -> None:
        """Neither end pads its short frames, which is a MAC's job."""
        while self.wire.received:
            if not (frame := self.wire.received.popleft()).bad:
                self._machine.send(frame.data.ljust(_SHORTEST_FRAME, b"\0"))
        self._machine.turn()
        while self._machine.received:
            self.wire.send(self._machine.received.popleft().ljust(_SHORTEST_FRAME, b"\0"))
