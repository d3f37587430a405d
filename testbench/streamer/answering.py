"""ARP, ping and requests, as frames on an open wire. scapy builds them and their answers."""

from scapy.layers.inet import ICMP, IP, UDP, IPOption_NOP
from scapy.layers.l2 import ARP, Dot1Q, Ether

from verbena.models.spec import streamer as spec
from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.models.spec.streamer import REPLY, REQUEST, Verb, Verdict
from verbena.testbench.streamer.rig import case

MAC, IP_ADDRESS, PORT = "02:00:00:00:00:bb", "192.0.2.77", 50000
LONGEST_PING = MAX_FRAME_BYTES - 42
TERMS = {"session": 7, "qpn": 0x22, "mtu": 5, "timeout": 14, "message_log": 12, "ring_log": 20}


class Host:
    def __init__(self, rig):
        self.streamer, self.wire = rig.streamer, rig.testbed.open_wire(rig.streamer)
        self.link = Ether(src=MAC, dst=self.streamer.mac)
        self.back = Ether(src=self.streamer.mac, dst=MAC)

    def ip(self, **fields):
        return self.link / IP(**{"src": IP_ADDRESS, "dst": self.streamer.ip} | fields)

    def ip_back(self, **fields):
        return self.back / IP(src=self.streamer.ip, dst=IP_ADDRESS, id=0, flags="DF", **fields)

    def arp(self, **fields):
        asked = {"hwsrc": MAC, "psrc": IP_ADDRESS, "pdst": self.streamer.ip} | fields
        return Ether(src=MAC, dst="ff:ff:ff:ff:ff:ff") / ARP(**asked)

    def call(self, udp=None, **fields):
        request = REQUEST.pack(**{"magic": spec.MAGIC, "version": spec.PROTOCOL_VERSION} | fields)
        return self.ip() / UDP(**{"sport": PORT, "dport": spec.DEFAULT_PORT} | (udp or {})) / request

    def answer(self, frame):
        self.wire.send(bytes(frame).ljust(60, b"\xee"))
        return self.wire.recv(timeout_ns=100_000).data

    def expect(self, frame, answer):
        assert self.answer(frame) == bytes(answer).ljust(60, b"\0")

    def ask(self, verb, **fields):
        return REPLY.unpack(self.answer(self.call(verb=verb, **fields))[42:])


@case(cocotb=True)
def arp(rig):
    host, streamer = Host(rig), rig.streamer
    answer = host.back / ARP(op="is-at", hwsrc=streamer.mac, psrc=streamer.ip, hwdst=MAC, pdst=IP_ADDRESS)
    host.expect(host.arp(), answer)
    host.expect(host.link / host.arp()[ARP], answer)


def pings(rig, sizes):
    host = Host(rig)
    for size in sizes:
        numbers, payload = (
            {"id": size, "seq": rig.random.getrandbits(16) if size else 0},
            rig.random.randbytes(size),
        )
        question = host.ip(tos=0xB8) / ICMP(**numbers) / payload
        host.expect(question, host.ip_back(tos=0xB8) / ICMP(type="echo-reply", **numbers) / payload)


@case(cocotb=True)
def ping(rig):
    """The first has nothing but zeros, whose checksum is a special case."""
    pings(rig, (0, 1, 56, 301))


@case()
def pings_of_every_length(rig):
    pings(rig, (*range(160), LONGEST_PING - 1, LONGEST_PING))


@case(cocotb=True)
def status(rig):
    host = Host(rig)
    told = {"qpn": spec.QPN, "buffer_log": rig.streamer.params.buffer_log, "sequence": 0xBEEF}
    reply = REPLY.pack(magic=spec.MAGIC, version=spec.PROTOCOL_VERSION, **told)
    answer = host.ip_back() / UDP(sport=spec.DEFAULT_PORT, dport=PORT, chksum=0) / reply
    host.expect(host.call(sequence=0xBEEF), answer)
    host.expect(host.call({"chksum": 0}, sequence=0xBEEF), answer)
    host.expect(host.call(sequence=0xBEEF) / b"a later version's", answer)


@case()
def what_is_not_sound_or_not_ours_gets_no_answer(rig):
    host = Host(rig)
    ping, call = host.ip() / ICMP() / bytes(80), host.call()
    unanswered = {
        "ARP for another": host.arp(pdst="10.9.9.9"),
        "ARP's answer": host.arp(op="is-at"),
        "ARP on another kind of link": host.arp(hwtype=6, hwlen=6),
        "ARP to another": Ether(src=MAC, dst="02:00:00:00:00:cc") / host.arp()[ARP],
        "ARP cut short": bytes(host.arp())[:41],
        "a VLAN": host.link / Dot1Q(vlan=3) / ping[IP],
        "another MAC address": Ether(src=MAC, dst="02:00:00:00:00:cc") / ping[IP],
        "from a group": Ether(src="03:00:00:00:00:01", dst=rig.streamer.mac) / ping[IP],
        "another IP address": host.ip(dst="10.0.255.2") / ICMP(),
        "a bad IP checksum": host.ip(chksum=1) / ICMP(),
        "a bad ICMP checksum": host.ip() / ICMP(chksum=1),
        "a ping's answer": host.ip() / ICMP(type="echo-reply"),
        "another code": host.ip() / ICMP(code=1),
        "a first fragment": host.ip(flags="MF") / ICMP(),
        "a later fragment": host.ip(frag=8, proto=1) / bytes(ICMP()),
        "options": host.ip(options=[IPOption_NOP()] * 4) / ICMP(),
        "a ping cut short": bytes(ping)[:-1],
        "a ping with half a header": host.ip(proto=1) / bytes(ICMP())[:4],
        "a ping that is too long": host.ip() / ICMP() / bytes(LONGEST_PING + 1),
        "another port": host.call({"dport": 4789}),
        "a bad UDP checksum": host.call({"chksum": 1}),
        "a wrong UDP length": host.call({"len": 200, "chksum": 0}),
        "another magic": host.call(magic=1),
        "a short request": host.ip() / UDP(dport=spec.DEFAULT_PORT) / bytes(call)[42:-1],
        "a runt": bytes(call)[:13],
    }
    for name, frame in unanswered.items():
        host.answer(call)  # What it leaves behind must not make up for what the next lacks.
        host.wire.send(bytes(frame))
        assert not host.wire.drain(3000), f"{name} was answered"
    host.wire.send(bytes(ping), bad=True)
    assert not host.wire.drain(3000)
    assert Ether(host.answer(ping))[ICMP].type == 0


@case()
def other_traffic_keeps_no_request_out(rig):
    host = Host(rig)
    others = [host.arp(pdst="10.9.9.9"), host.call({"dport": 4791}), host.ip(dst="10.9.9.9") / ICMP()]
    for frame in [*others, host.call(sequence=5), *others * 50]:
        host.wire.send(bytes(frame).ljust(60, b"\0"))
    assert [REPLY.unpack(each.data[42:])["sequence"] for each in host.wire.drain()] == [5]


@case()
def a_flood_of_pings_spoils_no_answer(rig):
    host = Host(rig)
    payloads = [rig.random.randbytes(rig.random.randrange(18, 200)) for _ in range(600)]
    for number, payload in enumerate(payloads):
        host.wire.send(host.ip() / ICMP(seq=number) / payload)
    answers = host.wire.drain()
    assert len(answers) > 3
    for answer in answers:
        number = Ether(answer.data)[ICMP].seq
        assert answer.data == bytes(host.ip_back() / ICMP(type="echo-reply", seq=number) / payloads[number])


@case()
def answers_go_between_packets(rig):
    rig.serve()
    numbers = rig.offer(*[4096] * 100)
    for _ in range(8):
        assert rig.server.status()["session"]
    assert 0 < rig.streamer.counters()["delivered"] < 100
    rig.take(numbers)
    assert len(rig.data_packets()) == 100


@case()
def refusals_change_nothing(rig):
    host, most = Host(rig), rig.streamer.params.buffer_log - 1
    assert host.ask(Verb.CONNECT, **TERMS | {"message_log": most, "ring_log": 32})["session"] == 7
    invalid = [
        *({name: 0} for name in ("session", "mtu", "timeout")),
        *({"mtu": 6}, {"timeout": 32}, {"mode": 2}, {"message_log": 7}, {"message_log": most + 1}),
        *({"ring_log": 12}, {"ring_log": 33}),
    ]
    for verdict, verb, change in (
        *((Verdict.INVALID, Verb.CONNECT, change) for change in invalid),
        (Verdict.UNSUPPORTED, Verb.DISCONNECT, {"version": 2, "session": 7}),
        (Verdict.UNSUPPORTED, 3, {}),
        (Verdict.OK, Verb.DISCONNECT, {}),  # of a session that is not the open one
    ):
        reply = host.ask(verb, **TERMS | {"session": 8} | change)
        assert (reply["verdict"], reply["session"]) == (verdict, 7), change
    assert host.ask(Verb.DISCONNECT)["session"] == 0


@case()
def a_repeated_connect_changes_nothing(rig):
    host = Host(rig)
    host.ask(Verb.CONNECT, **TERMS)
    rig.offer(10)
    host.wire.recv()
    assert [host.ask(Verb.CONNECT, **TERMS | {"session": each})["lost"] for each in (7, 8)] == [0, 1]


@case()
def nor_does_it_revive_a_session(rig):
    """The server would take the new frames for duplicates of the old ones."""
    host, terms = Host(rig), TERMS | {"timeout": 1}
    host.ask(Verb.CONNECT, **terms)
    rig.offer(10)
    rig.counts(lost=1)
    host.wire.drain()
    assert host.ask(Verb.CONNECT, **terms)["session"] == 0
    host.ask(Verb.DISCONNECT)
    assert host.ask(Verb.CONNECT, **terms)["session"] == 0
    assert host.ask(Verb.CONNECT, **terms | {"session": 8})["session"] == 8
