"""How far the RTL may lag behind what the wire and the registers show."""

SKEW_CYCLES = 16
"""A packet that arrives this close to a change of state may be judged by either."""
LAG_CYCLES = 128
"""What is decided reaches an idle wire within this time."""
PIPELINE_FRAMES = 4
"""On a busy wire it may come after so many frames instead."""


class History:
    """The values that something used to have."""

    def __init__(self):
        self._ended = []

    def end(self, cycle, value):
        self._ended.append((cycle, value))

    def since(self, cycle):
        return [value for ended, value in self._ended if ended >= cycle]

    def forget(self, cycle):
        self._ended = [each for each in self._ended if each[0] >= cycle]
