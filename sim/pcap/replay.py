"""Plays a capture's requests into HCAs, one for each destination, and compares their answers."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from verbena.models.spec.opcodes import Service
from verbena.models.spec.presets import Parameters
from verbena.sim import Testbed, verbs
from verbena.sim.errors import InputError
from verbena.sim.pcap.addresses import Address
from verbena.sim.pcap.host import EthernetHost, Host, InfinibandHost
from verbena.sim.pcap.outcome import Replayed
from verbena.sim.pcap.player import Player
from verbena.sim.pcap.reading import ProgressBar
from verbena.sim.pcap.recording import Conversation
from verbena.sim.pcap.reliable import RcPlayer
from verbena.sim.pcap.sorting import load
from verbena.sim.pcap.unreliable import UcPlayer, UdPlayer

MAX_HOSTS = 256

_PLAYERS: dict[Service, Callable[[Conversation, Host, Replayed], Player]] = {
    Service.RC: RcPlayer,
    Service.UC: UcPlayer,
    Service.UD: UdPlayer,
}


def replay(path: Path, engine: str, params: Parameters, waves: Path | None = None) -> Replayed:
    if not params.responder:
        raise InputError("replay tests the responder, and this build has none")
    result = Replayed()
    reading: list[str] = []
    recording = load(path, params, reading)
    result.skipped = recording.skipped
    result.counts.skipped, result.counts.unpaired = recording.skipped.total(), recording.strays
    result.warnings += [
        f"skipped {count:,} of the packets: {why}" for why, count in recording.skipped.items()
    ]
    by_host = defaultdict(list)
    for talk in recording.conversations:
        by_host[talk.responder.address].append(talk)
    if len(by_host) > MAX_HOSTS:
        raise InputError(f"{path}: requests go to {len(by_host):,} addresses; replay takes {MAX_HOSTS}")
    players: dict[Conversation, Player] = {}
    if by_host:
        with Testbed(engine, params, waves=waves) as testbed:
            kind = InfinibandHost if params.infiniband else EthernetHost
            hosts: dict[Address, Host] = {address: kind(testbed, talks) for address, talks in by_host.items()}
            for talk in recording.conversations:
                players[talk] = _PLAYERS[talk.service](talk, hosts[talk.responder.address], result)
            _play(path, players, hosts)
    if not any(player.played for player in players.values()):
        result.warnings.append("nothing to replay: no message that the HCA takes starts here")
    result.differences.sort()
    result.warnings = reading + [f"{path}: {warning}" for warning in result.warnings]
    return result


def _play(path: Path, players: dict[Conversation, Player], hosts: dict[Address, Host]) -> None:
    """In the capture's order. A host finishes with one QP's packets before it is given another's."""
    script = sorted(((r, talk) for talk in players for r in talk.requests), key=lambda step: step[0].number)
    busy: dict[Address, Player] = {}
    with ProgressBar("replaying", len(script)) as bar:
        for done, (request, talk) in enumerate(script):
            player, source, address = players[talk], request.way.source, talk.responder.address
            if busy.get(address, player) is not player:
                busy[address].settle()
            busy[address] = player
            if source in hosts and source != address:
                hosts[source].memory.wake()
            try:
                player.play(request)
            except verbs.VerbsError as error:
                raise InputError(f"{path}: frame {request.number}: {error}") from None
            if request is talk.requests[-1]:
                player.finish()
            bar.update(done)
