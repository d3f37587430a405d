"""Fills in the results from the meters and the devices' counters."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from verbena.sim.scenario.description import End, Flow, Link, Subnet
from verbena.sim.scenario.results import (
    DirectionResult,
    FlowResult,
    LinkResult,
    ManagerResult,
    PortResult,
    Results,
    Window,
)
from verbena.sim.scenario.running.flows import Transfer
from verbena.sim.scenario.running.meters import Channel, Meters
from verbena.sim.scenario.running.network import Network

Counts = dict[End, dict[str, int]]

DROPS = (
    "port_rcv_inactive",
    "port_rcv_errors",
    "excessive_buffer_overrun_errors",
    "port_rcv_switch_relay_errors",
    "port_xmit_discards",
    "port_xmit_constraint_errors",
)
"""A packet that comes marked bad has been counted already, by the switch that marked it."""

_DIGITS = 5
_COUNTER_BITS = 32


def counters(network: Network) -> Counts:
    """A host's include those of its transport."""
    return {
        end: port.counters() | (network.nodes[end.device].counters() if end.device in network.nodes else {})
        for end, port in network.ports.items()
    }


def flow_before(flow: Flow, subnet: Subnet) -> FlowResult:
    same = ("name", "source", "destination", "operation", "sl", "size", "count", "start_ns")
    return FlowResult(vl=subnet.sl_to_vl[flow.sl], **{name: getattr(flow, name) for name in same})


def flows(results: Results, meters: Meters, transfers: Sequence[Transfer]) -> None:
    window = results.window = meters.window()
    for row, transfer in zip(results.per_flow, transfers, strict=True):
        stream = meters.streams[transfer]
        if transfer.ended:
            row.status, row.error = "completed" if transfer.completed else "failed", transfer.error
        row.messages, row.bytes = transfer.verified, transfer.verified * row.size
        row.data_packets, row.resent_packets = stream.packets, stream.resent
        if transfer.finish_ns is not None:
            row.goodput_gbps = round(8 * row.bytes / (transfer.finish_ns - row.start_ns), _DIGITS)
            row.finish_ns = round(transfer.finish_ns, _DIGITS) if transfer.completed else None
        if window and window.steady:
            row.steady_gbps = round(stream.delivered.rate(window), _DIGITS)
    results.flows_completed = sum(transfer.completed for transfer in transfers)
    results.data_packets = sum(row.data_packets for row in results.per_flow)


def ports(results: Results, network: Network, before: Counts) -> None:
    for end, now in counters(network).items():
        rises = {
            name: (n - before.get(end, {}).get(name, 0)) % (1 << _COUNTER_BITS) for name, n in now.items()
        }
        node = network.nodes.get(end.device)
        results.per_port.append(
            PortResult(device=end.device, port=end.port, lid=node.lid if node else None, counters=rises)
        )
        results.drops += sum(rises[name] for name in DROPS)
        results.retransmits += rises.get("retransmitted_pkts", 0)
    results.managers = [
        ManagerResult(host=host, state=manager.state.name.lower(), sweeps=manager.sweeps)
        for host, manager in network.managers.items()
    ]


def links(results: Results, network: Network, captures: Mapping[Link, Path]) -> None:
    for link, wire in network.wires.items():
        channels, lost = network.meters.channels, wire.lost + network.meters.cut_off(link)
        results.drops += lost
        results.per_link.append(
            LinkResult(
                name=link.name,
                rate=str(link.rate) if link.rate else None,
                gbps=wire.gbps,
                delay_ns=link.delay_ns,
                up=wire.up,
                lost_packets=lost,
                capture=captures[link].name if link in captures else None,
                directions=[_direction(link, end, channels[end], results.window) for end in link.ends],
            )
        )


def _direction(link: Link, sender: End, channel: Channel, window: Window | None) -> DirectionResult:
    by_vl = {vl: channel.busy[vl].rate(window) for vl in sorted(channel.busy)} if window else {}
    return DirectionResult(
        sender=str(sender),
        receiver=str(link.far(sender)),
        packets=channel.packets,
        bytes=channel.bytes,
        utilisation=round(sum(by_vl.values()), _DIGITS) if window else None,
        vl_utilisation={str(vl): round(share, _DIGITS) for vl, share in by_vl.items()},
        flow_control_packets=channel.flow_control_packets,
    )
