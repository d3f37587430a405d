"""The faults that the RTL may have met in a work request, further ahead than the wire."""

from verbena.models.golden.regions import BufferList, OverrunError
from verbena.models.golden.requester import HandleError, local_status
from verbena.models.spec.codes import QpType


def possible_fault(world, qp, work, since):
    """The status that the requester can have given `work` from cycle `since` on, or None."""
    if work.error or work.is_local:
        return work.error
    try:
        for buffer in _buffers(qp, work):
            pd = qp.attributes.pd
            if error := world.regions.fault(pd, buffer, work.right, since, fetched=not work.fetches):
                return local_status(error)
    except OverrunError as error:
        return local_status(error)
    if qp.attributes.type == QpType.UD or (world.port and qp.attributes.type == QpType.RAW_PACKET):
        return next(filter(None, world.unsettled.both(lambda: _handle_fault(qp, work))), None)
    return None


def _handle_fault(qp, work):
    try:
        qp.requester.destination(work)
    except HandleError as error:
        return local_status(error)
    return None


def _buffers(qp, work):
    """What the requester checks, in order. A list is checked a packet at a time."""
    if not work.inline and not work.listed:
        yield work.local
    elif work.listed and not work.is_read:
        buffers, mtu = BufferList.unpack(work.extension), qp.attributes.mtu_bytes
        for offset in range(max(qp.completer.unacknowledged - work.first, 0) * mtu, work.length, mtu):
            yield from buffers.pieces(offset, min(mtu, work.length - offset))
