"""Errors that are the user's to mend, as opposed to bugs. Each message is one line that names the cause."""


class InputError(ValueError):
    """A file, option or value that cannot be used."""


class ToolError(RuntimeError):
    """An outside tool could not be had, or it failed."""


class WaitError(TimeoutError):
    """A wait cannot finish. Further lines may give the state of the QPs and the counters that are not 0."""
