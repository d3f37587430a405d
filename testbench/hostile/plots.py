"""The memory around an attack: regions with secret bytes at both ends, and the bystanders."""

import numpy as np

from verbena.models.spec import registers
from verbena.models.spec.codes import Access
from verbena.sim import verbs
from verbena.sim.host.memory import BUS_PAGE
from verbena.testbench.hostile.leaks import SECRET

ALL_RIGHTS = Access.LOCAL_WRITE | Access.REMOTE_READ | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC
FENCE = 128
"""The most bytes at each end of an MR that are left out of its plot."""


class Plot:
    """The middle of an MR, registered in its place. All of it stays mapped and writable on the bus."""

    def __init__(self, mr, access=ALL_RIGHTS):
        self.mr, self.key, self._access = mr, mr.lkey, access
        self._front = min(FENCE, BUS_PAGE - 1 - mr.addr % BUS_PAGE)
        self.address, self.length = mr.addr + self._front, mr.length - self._front - FENCE
        self.data = mr.array[self._front : -FENCE]
        mr.array[: self._front] = mr.array[-FENCE:] = SECRET
        self._kept = None
        self.register()

    @classmethod
    def new(cls, rig, pd, size, access=ALL_RIGHTS, **options):
        address = rig.random.choice([rig.random.randrange(1 << 12, 1 << 63), (1 << 64) - size, 0])
        return cls(verbs.MR(pd, rig.noise(size), addr=address, **options), access)

    def register(self, valid=True):
        mr = self.mr
        mr.pd.context.driver.command(
            registers.Command.SET_REGION,
            registers.REGION,
            key=self.key,
            valid=valid,
            pd=mr.pd.handle,
            access=self._access,
            huge=mr.dma.high - mr.dma.low > len(mr.dma.pages()) * BUS_PAGE,
            invalidatable=mr.invalidatable,
            start=self.address,
            length=self.length,
            page_list=mr.page_list.bus_address(),
        )

    def renew(self, choose):
        """Registers it again under a new key."""
        slots = self.mr.pd.context.params.regions
        self.key = choose.randrange(1, (1 << 32) // slots) * slots + self.key % slots
        self.register()

    def keep(self, secret=True):
        """From now on it must not change."""
        if secret:
            self.data[:] = SECRET
        self._kept = self.data.copy()
        return self

    def check(self, name):
        fences = np.concatenate([self.mr.array[: self._front], self.mr.array[-FENCE:]])
        assert (fences == SECRET).all(), f"the bytes beside {name} have changed"
        assert self._kept is None or (self.data == self._kept).all(), f"{name} has changed"


def bystanders(rig, pd, invalidate):
    """Plots that the QPs of `pd` may not write, by name. All but one are secret too."""
    size = 2 * BUS_PAGE
    plots = {
        "another PD's region": Plot.new(rig, verbs.PD(pd.context), size).keep(),
        "a deregistered region": Plot.new(rig, pd, size).keep(),
        "an invalidated region": Plot.new(rig, pd, size, invalidatable=True).keep(),
        "a region without remote rights": Plot.new(rig, pd, size, Access.LOCAL_WRITE).keep(),
        "a read-only region": Plot.new(rig, pd, size, Access.REMOTE_READ).keep(secret=False),
    }
    plots["a deregistered region"].register(valid=False)
    invalidate(plots["an invalidated region"].key)
    return plots
