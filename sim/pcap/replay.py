"""Plays a capture's requests into HCAs, one for each destination, and compares their answers."""

from collections import defaultdict
from pathlib import Path

from verbena.models.spec.presets import Parameters
from verbena.sim import Testbed, verbs
from verbena.sim.errors import InputError
from verbena.sim.pcap.answers import compare
from verbena.sim.pcap.host import Host
from verbena.sim.pcap.outcome import Replayed
from verbena.sim.pcap.player import Player
from verbena.sim.pcap.reading import ProgressBar
from verbena.sim.pcap.recording import Conversation, load

MAX_HOSTS = 256


def replay(path: Path, engine: str, params: Parameters, waves: Path | None = None) -> Replayed:
    result = Replayed()
    reading: list[str] = []
    recording = load(path, reading)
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
            hosts = {address: _host(testbed, address, talks) for address, talks in by_host.items()}
            players = {t: Player(t, hosts[t.responder.address], result) for t in recording.conversations}
            _play(path, players, hosts)
    for talk, player in players.items():
        compare(talk, player.transcript, result)
    if not any(player.transcript.played for player in players.values()):
        result.warnings.append("nothing to replay: no RC message over RoCE v2 and IPv4 starts here")
    result.differences.sort()
    result.warnings = reading + [f"{path}: {warning}" for warning in result.warnings]
    return result


def _host(testbed: Testbed, address: int, talks: list[Conversation]) -> Host:
    packets = (request.packet for talk in talks for request in talk.requests)
    return Host(testbed, address, (packet.reth for packet in packets if "reth" in packet))


def _play(path: Path, players: dict[Conversation, Player], hosts: dict[int, Host]) -> None:
    """In the capture's order. A host finishes with one QP's packets before it is given another's."""
    script = sorted(((r, talk) for talk in players for r in talk.requests), key=lambda step: step[0].number)
    busy: dict[int, Player] = {}
    with ProgressBar("replaying", len(script)) as bar:
        for done, (request, talk) in enumerate(script):
            player, address = players[talk], talk.responder.address
            if busy.get(address, player) is not player:
                busy[address].settle()
            busy[address] = player
            if talk.requester in hosts and talk.requester != address:
                hosts[talk.requester].wake()
            try:
                player.play(request)
            except verbs.VerbsError as error:
                raise InputError(f"{path}: frame {request.number}: {error}") from None
            if request is talk.requests[-1]:
                player.close()
            bar.update(done)
