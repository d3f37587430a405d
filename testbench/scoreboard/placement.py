"""The writes of one arriving packet."""


class Placement:
    """What the model has written since `regions.begin`."""

    def __init__(self, world, owner):
        self._world, self.cycle = world, world.cycle
        self._writes = world.regions.writes
        for promise in self.promises:
            promise.owner = owner

    @property
    def promises(self):
        return [promise for _, promises in self._writes for promise in promises]

    @property
    def failed(self):
        return any(promise.failed for promise in self.promises)

    @property
    def landed(self):
        return not any(promise.missing for promise in self.promises)

    def revoke(self, only_key=None):
        """Takes back the writes from the first buffer whose region the RTL may have found gone, if one is."""
        for place, (key, _) in enumerate(self._writes):
            if only_key in (None, key) and self._world.regions.changed(key, self.cycle):
                rest = [promise for _, promises in self._writes[place:] for promise in promises]
                if all(promise.untouched for promise in rest):
                    self.withdraw(place)
                    return True
        return False

    def withdraw(self, start=0):
        for _, promises in self._writes[start:]:
            self._world.shadow.withdraw(promises)
        self._writes = self._writes[:start]
