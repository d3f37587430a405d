"""A host in a testbed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from verbena.sim.net.netdev import Netdev
from verbena.sim.verbs.adapter import Adapter
from verbena.sim.verbs.objects import require_ethernet

if TYPE_CHECKING:
    from verbena.sim.cm.manager import Manager
    from verbena.sim.port import BasePort, Port
    from verbena.sim.subnet import Firmware
    from verbena.sim.verbs import QP
    from verbena.sim.wires import Wire


class Node(Adapter):
    """A host with one HCA. It is the first context on which verbs objects are made."""

    engine: str
    wire: Wire | None = None
    firmware: Firmware | None = None
    """Its InfiniBand agents, once they are started."""
    _port: BasePort
    _netdev: Netdev | None = None
    _cm: Manager | None = None

    @property
    def irq(self) -> bool:
        """The interrupt line. Events that the connection manager has read past still hold it up."""
        return super().irq or bool(self._cm and self._cm.holds_events)

    @property
    def port(self) -> Any:
        """An `EthernetPort`, or on InfiniBand a `Port`."""
        return self._port

    @property
    def netdev(self) -> Netdev:
        """The driver's own raw QP. It comes up on first use, and takes a PD, a CQ, a region and a QP."""
        return self._netdev or self.start_netdev()

    def start_netdev(self) -> Netdev:
        """Brings `netdev` up, if it is not, so that the node answers ARP and ND."""
        require_ethernet(self.params, "the netdev")
        if not self._netdev:
            self._netdev = Netdev(self, self._clock)
            self._clock._serve(self._netdev._serve)
            if self._raw_qp is None:
                self.steer_raw(None)
        return self._netdev

    def steer_raw(self, qp: QP | None, *, promiscuous: bool = False) -> None:
        """Names the RAW_PACKET QP that receives all but RDMA. None means the netdev, if that is up."""
        super().steer_raw(
            self._netdev._link.qp if qp is None and self._netdev else qp, promiscuous=promiscuous
        )

    def _open_infiniband(self, guid: int, port: Port) -> None:
        self._port = port
        self.driver.probe(self.params)
        self._set_guid(guid)

    def _neighbour(self, address: str, sgid_index: int) -> str:
        return self.netdev.resolve(address, sgid_index)
