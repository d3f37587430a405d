"""Runs a recipe on a rig's two nodes."""

from verbena.models.spec.codes import QpType, WcStatus
from verbena.models.spec.headers import Framing
from verbena.models.spec.rings import GRH_AREA_BYTES
from verbena.sim import verbs
from verbena.testbench.traffic.agenda import Agenda
from verbena.testbench.traffic.ends import DEPTH, Pair
from verbena.testbench.traffic.host import Host
from verbena.testbench.traffic.tally import Tally

_NOISE_BYTES = 1 << 16
_LARGEST_BATCH = 6
_SLS = 16
_TRIES = 8
"""So many QPs in a row without room end a round of posting."""


class Bench:
    def __init__(self, rig, recipe):
        self.recipe, self.params, self.random = recipe, rig.params, rig.random
        self.agenda, self.tally = Agenda(rig.tb), Tally()
        self._rig, self._wire = rig, rig.wire
        self._noise = self.random.randbytes(_NOISE_BYTES + recipe.largest)
        built = {key: each for key, each in recipe.services.items() if self.params.ud or key is not QpType.UD}
        self.services = built or {QpType.RC: 1}
        self.largest_buffer = recipe.largest + GRH_AREA_BYTES
        self.srq_size = max(recipe.window, 2 * recipe.connections + 1)

        nodes, networks = (rig.a, rig.b), self._networks()
        self.sls = self._service_levels(nodes) if self.params.infiniband else None
        self.hosts = [Host(self, node, at + 1, networks, self._slots()) for at, node in enumerate(nodes)]
        self.datagram_ends, self._handles = [], {}
        """The UD QPs that are never destroyed."""
        self._pairs = [self._pair(number) for number in range(recipe.connections)]
        each, extra = divmod(recipe.messages, 2 * recipe.connections)
        self._quotas = [each + (place < extra) for place in range(2 * recipe.connections)]
        self._busy = [place for place, quota in enumerate(self._quotas) if quota]
        self._doomed = set()

    def run(self, progress=lambda tally: None):
        """Returns the `Tally`. Any fault that it finds is an AssertionError or a WaitError."""
        rules = self._spoil_wire()
        while self._busy or self.tally.outstanding or self.agenda:
            self._post()
            self._turn()
            progress(self.tally)
        self._wire.loss = 0
        for rule in rules:
            rule.remove()
        self._finish()
        return self.tally

    def noise(self, length):
        at = self.random.randrange(_NOISE_BYTES)
        return self._noise[at : at + length]

    def moment(self):
        """A time to wait, from none to a few round trips."""
        return self.random.random() ** 2 * self._rig.quiet_ns

    def handle(self, host, destination, address, sl):
        """From one of a host's addresses to another host or, with None, to that address's group."""
        if (key := (address, destination, sl)) not in self._handles:
            path = (
                self._rig.path(destination.node, address.index, sl) if destination else address.group_path(sl)
            )
            self._handles[key] = verbs.AH(host.pd, path)
        return self._handles[key]

    # Setting up

    def _networks(self):
        """The framing and the VLAN of each address."""
        if self.params.infiniband:
            return [(Framing.IB_GLOBAL, None)] * 2 + [(Framing.IB_LOCAL, None)] * 2
        framings = [*self.params.framings[1:], self.random.choice(self.params.framings)]
        vlans = [self.random.choice([None, self.random.randrange(1, 4095)]) for _ in framings]
        return [(Framing.ROCE_V2_IPV4, None), *zip(framings, vlans, strict=True)][: self.params.gids]

    def _service_levels(self, nodes):
        """Gives each node a mapping and arbitration tables of its own, and picks the SLs to use.

        The first SLs keep their VLs, so that the rig can still name a lane.
        """
        choose, vls = self.random, range(self.params.lanes)
        for node in nodes:
            node.map_sls([*vls, *choose.choices(vls, k=_SLS - len(vls))])
            low, high = ([(vl, choose.randint(1, 255)) for vl in each] for each in (vls, vls[1::2]))
            node.port.arbitrate(low, high if choose.random() < 0.5 else [])
            node.port.configure(high_limit=choose.randrange(3))
        return choose.sample(range(_SLS), 3)

    def _slots(self):
        """A message has up to three buffers. Those that await UC and UD messages may wait to the end."""
        recipe = self.recipe
        lingering = 0 if set(self.services) == {QpType.RC} else 2 * recipe.connections * DEPTH
        return (
            3 * recipe.window
            + 2 * recipe.connections
            + lingering
            + recipe.messages * (QpType.UC in self.services)
        )

    def _pair(self, number):
        pair = Pair(self, mortal=bool(self.recipe.remakes) and number % 3 == 0)
        for end in pair.ends if pair.service is QpType.UD and not pair.mortal else ():
            self.datagram_ends.append(end)
            if len(self.datagram_ends) <= self.params.attachments and self.random.random() < 0.7:
                end.group = self.random.choice([each.group for each in end.host.addresses if each.group])
                end.qp.attach_mcast(end.group)
        return pair

    def _spoil_wire(self):
        wire, share = self._wire, self.recipe.faults / 8
        if not share:
            return []
        wire.loss, often = 3 * share, {"chance": share, "count": None}
        return [
            wire.corrupt(**often),
            wire.corrupt(bad=True, **often),
            wire.duplicate(**often),
            wire.delay(self._rig.quiet_ns / 2, **often),
            wire.reorder(behind=self.random.randint(1, 4), **often),
        ]

    # Traffic

    def _post(self):
        choose, recipe, misses = self.random, self.recipe, 0
        while self._busy and misses < _TRIES and (room := recipe.window - self.tally.outstanding):
            place = choose.choice(self._busy)
            pair = self._pairs[place // 2]
            end = pair.ends[place % 2]
            count = min(choose.randint(1, _LARGEST_BATCH), room, self._quotas[place], end.qp.sq.room)
            if not count or pair in self._doomed:
                misses += 1
                continue
            end.post(count)
            self._quotas[place] -= count
            if not self._quotas[place]:
                self._busy.remove(place)
            if choose.random() < count * recipe.pauses:
                self.agenda.start(self._pause(pair, end))
            if choose.random() < count * recipe.remakes:
                self.agenda.start(self._remake(choose.randrange(0, recipe.connections, 3)))

    def _turn(self):
        """Lets time pass until there may be something to do, and does it."""
        testbed = self._rig.tb
        if self.recipe.poll_ns:
            testbed.run(self.recipe.poll_ns)
        if self.agenda.has_sleepers:
            if not self._has_news():
                self.hosts[0].cqs[0].poll(0)
        elif self.tally.outstanding or self.agenda or not self._busy:
            testbed.run_until(self._has_news)
        for host in self.hosts:
            host.poll()
        self.agenda.run()

    def _has_news(self):
        return any(host.has_news for host in self.hosts)

    def _pause(self, pair, end):
        yield self.moment()
        if end.paused or pair in self._doomed:
            return
        self.tally.pauses += 1
        end.pause()
        if self.random.random() < 0.7:
            yield lambda: end.drained or pair in self._doomed
        yield self.moment()
        if pair not in self._doomed:
            end.resume()

    def _remake(self, number):
        yield self.moment()
        if (pair := self._pairs[number]) in self._doomed:
            return
        self.tally.remakes += 1
        # Without a flush, an SRQ would lose the receives that the QP has taken.
        yield from self._destroy(
            pair, any(end.receives.shared for end in pair.ends) or self.random.random() < 0.4
        )
        self._pairs[number] = Pair(self, mortal=True, old=pair)
        # To reuse a number the driver reads events and keeps them, and then `irq` no longer shows them.
        for host in self.hosts:
            host.take_events()

    def _destroy(self, pair, flush):
        self._doomed.add(pair)
        ends = self.random.sample(pair.ends, 2)
        if flush:
            for end in ends:
                end.fail()
            yield lambda: all(end.flushed for end in ends)
        for end in ends:
            end.close()
        for end in ends:
            end.settle()

    # The end

    def _finish(self):
        self._await_silence()
        ends = {end for pair in self._pairs for end in pair.ends}
        for pair in self._pairs:
            self.agenda.start(self._destroy(pair, flush=True))
        self.agenda.run()
        while self.agenda:
            self._turn()
        self.tally.finish([host.node for host in self.hosts], ends, self.recipe.faults)
        for host in self.hosts:
            for receives in host.srqs:
                _use_up(host, receives)
        self._rig.tb.run(self._rig.quiet_ns)
        for host in self.hosts:
            host.finish()

    def _await_silence(self):
        """Unreliable messages may still be on their way when they have completed."""
        writes = None
        while writes != (writes := [host.node.memory.writes for host in self.hosts]):
            self._rig.tb.run(self._rig.quiet_ns)
            for host in self.hosts:
                host.poll()


def _use_up(host, receives):
    """An SRQ cannot be flushed. It must take as many messages as it has receives left, and not one more."""
    receives.stop()
    left = len(receives.posted)
    with (
        verbs.CQ(host.context, left + 1) as sent,
        verbs.CQ(host.context, left + 1) as received,
        verbs.QP(host.pd, sent, max_send_wr=left + 1) as sender,
        verbs.QP(host.pd, received, srq=receives.queue) as receiver,
    ):
        verbs.connect(sender, receiver, rnr_retry=0, timeout=0)
        sender.post_send([verbs.SendWR()] * (left + 1))
        statuses = [wc.status for wc in sent.wait(left + 1)]
        assert statuses == [WcStatus.SUCCESS] * left + [WcStatus.RNR_RETRY_EXC_ERR], (
            f"{receives.queue} should have {left} receives left, and has {statuses.count(WcStatus.SUCCESS)}"
        )
        assert [wc.wr_id for wc in received.wait(left)] == list(receives.posted), (
            f"{receives.queue} is out of order"
        )
    receives.abandon()
