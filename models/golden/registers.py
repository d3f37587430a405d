"""The register file. A write that asks for work is handed back, for the caller to time."""

from verbena.models.golden.commands import Order
from verbena.models.golden.queue_pairs import Doorbell, QueuePairs
from verbena.models.spec import registers as r
from verbena.models.spec.counters import COUNTERS

_WORD = 0xFFFF_FFFF
_MAP = {
    register.offset + 4 * word: (register, word) for register in r.REGISTERS for word in range(register.count)
}
_COUNTER_NAMES = tuple(COUNTERS)


def decode(address: int) -> tuple[r.Register | None, int]:
    """The register at an address, and which of its words that is."""
    return _MAP.get(address % (1 << r.ADDRESS_BITS) & ~3, (None, 0))


def counter_name(word: int) -> str:
    return _COUNTER_NAMES[word]


class Registers:
    def __init__(self, qps: QueuePairs) -> None:
        self.qps, self.shared = qps, qps.shared
        self.status = 0
        self._mailbox = [0] * r.MAILBOX_WORDS

    def read(self, address: int) -> int:
        register, word = decode(address)
        port = self.shared.port
        match register:
            case r.ID:
                return r.MAGIC
            case r.BUILD:
                return self._build()
            case r.STATUS:
                return self.status
            case r.EVENT:
                return self.qps.events.popleft() if self.qps.events else 0
            case r.TICK:
                return self.shared.clock.tick
            case r.MAC_LOW:
                return port.mac & _WORD
            case r.MAC_HIGH:
                return port.mac >> 32
            case r.IPV4_ADDRESS:
                return port.ip
            case r.LANE_MAP:
                return port.lane_map
            case r.LANE_PAUSE:
                return port.paused
            case r.COUNTER:
                return self.shared.counters[counter_name(word)] & _WORD
        return 0

    def write(self, address: int, value: int) -> Order | Doorbell | None:
        register, word = decode(address)
        if register is None:
            return None
        fields, port = register.record.decode(value), self.shared.port
        match register:
            case r.COMMAND:
                mailbox = sum(part << 32 * place for place, part in enumerate(self._mailbox))
                return Order(fields["command"], mailbox)
            case r.SEND_DOORBELL | r.RECV_DOORBELL:
                return Doorbell(word << 16 | fields["qpn_low"], register is r.RECV_DOORBELL, fields["index"])
            case r.CQ_DOORBELL if fields["cqn"] >= self.shared.params.cqs:
                self.shared.counters["bad_doorbell"] += 1
            case r.CQ_DOORBELL:
                self.shared.cqs.release(fields["cqn"], fields["index"])
            case r.MAILBOX:
                self._mailbox[word] = fields["word"]
            case r.TICK:
                self.shared.clock.tick = fields["cycles"]
            case r.MAC_LOW:
                port.mac = port.mac & ~_WORD | fields["address"]
            case r.MAC_HIGH:
                port.mac = fields["address"] << 32 | port.mac & _WORD
            case r.IPV4_ADDRESS:
                port.ip = fields["address"]
            case r.LANE_MAP:
                port.lane_map = fields["lanes"]
            case r.LANE_PAUSE:
                port.paused = fields["lanes"]
        return None

    def _build(self) -> int:
        params = self.shared.params
        sizes = {name: getattr(params, name) for name in ("qps", "cqs", "regions", "width")}
        logs = {f"{name}_log": size.bit_length() - 1 for name, size in sizes.items()}
        return r.BUILD.record.encode(version=r.MAP_VERSION, lanes=params.lanes, **logs)
