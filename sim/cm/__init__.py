"""The connection manager: RC and UC connections by address and port, made with MADs on QP1."""

from verbena.models.spec.cm import PortSpace, Reason
from verbena.sim.cm.calls import connect, listen
from verbena.sim.cm.connection import ConnectError, Connection, State
from verbena.sim.cm.listener import Listener, Request

__all__ = [
    "ConnectError",
    "Connection",
    "Listener",
    "PortSpace",
    "Reason",
    "Request",
    "State",
    "connect",
    "listen",
]
