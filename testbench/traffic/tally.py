"""What has been posted, and whether the HCAs' own counters agree with it."""

from collections import Counter

from verbena.models.spec.codes import QpType, WrOpcode
from verbena.testbench.traffic.oracle import ATOMICS, SENDS, WRITES

_ACCEPTED = {
    "rx_send_requests": SENDS,
    "rx_write_requests": WRITES,
    "rx_read_requests": [WrOpcode.RDMA_READ],
    "rx_atomic_requests": ATOMICS,
}
_LOSSES = ("out_of_buffer", "rx_buffer_overflow")
_NEVER = ("bad_doorbell", "cq_overflow", "dma_error", "event_overflow", "rx_wrong_address", "rx_qkey_error")

_NEVER_ON_A_PORT = ("port_xmit_discards", "port_xmit_constraint_errors", "link_downed")
_NEVER_WITH_CREDITS = (
    "rx_buffer_overflow",
    "excessive_buffer_overrun_errors",
    "port_rcv_errors",
    "flow_control_errors",
)
"""On a sound InfiniBand link. A packet that a wire repeats or delays comes without credit."""


class Tally:
    def __init__(self):
        self.messages = self.bytes = self.outstanding = self.pauses = self.remakes = 0
        self.opcodes = Counter()
        self.counters = Counter()
        """Of both nodes together, at the end."""

    def posted(self, message):
        self.messages += 1
        self.outstanding += 1
        self.bytes += len(message.payload)
        self.opcodes[message.opcode] += 1

    def finish(self, nodes, ends, faults):
        """`ends` are those that lasted to the end."""
        assert not self.outstanding, f"{self.outstanding} work requests have not completed"
        never = _NEVER
        for node in nodes:
            self.counters.update(node.counters())
            if node.params.infiniband:
                self.counters.update(node.port.counters())
                never = _NEVER + _NEVER_ON_A_PORT + (() if faults else _NEVER_WITH_CREDITS)
        for name in never:
            assert not self.counters[name], f"{name} is {self.counters[name]}"
        unreliable = [end for end in ends if end.service is not QpType.RC]
        if not (unreliable or self.remakes):
            # Memory cannot show a WRITE that was carried out twice in quick succession.
            for name, opcodes in _ACCEPTED.items():
                posted = sum(self.opcodes[opcode] for opcode in opcodes)
                assert self.counters[name] == posted, f"{name} is {self.counters[name]}, and not {posted}"
        if not faults:
            lost = {each for end in unreliable for each in end.inbox.missing if each.sender in ends}
            excuses = sum(self.counters[name] for name in _LOSSES)
            assert len(lost) <= excuses, (
                f"{len(lost)} messages are lost, and only {excuses} counted as dropped"
            )
