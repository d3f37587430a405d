"""The streamer in a testbed, and a server for it. See docs/streamer.md."""

from verbena.sim.streamer.device import Streamer
from verbena.sim.streamer.server import Server

__all__ = ["Server", "Streamer"]
