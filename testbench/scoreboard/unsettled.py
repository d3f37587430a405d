"""The command that is running. The RTL changes its table at a moment that the trace does not show."""

from verbena.models.spec.registers import Command

PORT_TABLES = {Command.SET_GID: "gids", Command.SET_HANDLE: "handles", Command.SET_ATTACHMENT: "attachments"}


class Unsettled:
    def __init__(self, port):
        self._port = port
        self.order = None
        """None unless a good command is running."""
        self._other = None
        """The name of the port's table that it changes, and the version of it that the model is not using."""

    def begin(self, order, carry_out):
        """A command that enables takes effect now, and one that disables takes effect at its end."""
        self.order = order
        if name := PORT_TABLES.get(order.command):
            self._other = (name, getattr(self._port, name).copy())
            carry_out(order)
            if _waits(order):
                self._swap()
        elif not _waits(order):
            carry_out(order)

    def end(self, carry_out):
        if self.order and _waits(self.order):
            carry_out(self.order)
        self.order = self._other = None

    def is_running(self, command):
        return self.order is not None and self.order.command == command

    def destroys(self, command, **number):
        """Whether the CQ or SRQ with this number may be gone already."""
        order = self.order
        return order and order.command == command and (number | {"valid": 0}).items() <= order.fields.items()

    def both(self, look):
        """What `look` finds in the port's tables as the model has them, and as the RTL may."""
        found = [look()]
        if self._other:
            self._swap()
            found.append(look())
            self._swap()
        return found

    def _swap(self):
        name, table = self._other
        self._other = (name, getattr(self._port, name))
        setattr(self._port, name, table)


def _waits(order):
    """Regions keep their former selves instead. An SRQ's event may show that it was armed sooner."""
    return order.command == Command.ARM_SRQ or (
        order.command != Command.SET_REGION and not order.fields["valid"]
    )
