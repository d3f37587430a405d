"""Errors that are the user's to mend, as opposed to bugs. Each message is one line that names the cause."""


class InputError(ValueError):
    """A file, option or value that cannot be used."""


class ToolError(RuntimeError):
    """An outside tool could not be had, or it failed."""
