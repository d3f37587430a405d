"""Contexts, regions, CQs, SRQs and events. `new` is the address by which an object will be known."""

from errno import EOPNOTSUPP

from verbena.models.spec import rings
from verbena.sim import verbs
from verbena.sim.exec import abi
from verbena.sim.exec.abi import Ibv
from verbena.sim.exec.program import Channel, Cq, Program, Srq
from verbena.sim.verbs import VerbsError
from verbena.sim.verbs.objects import Resource
from verbena.sim.verbs.types import checked

IGNORED_ACCESS = Ibv.ACCESS_HUGETLB | Ibv.ACCESS_OPTIONAL_RANGE | Ibv.ACCESS_MW_BIND
"""Hints, and a right that nothing here can use. Programs often give regions and QPs the same flags."""


def open_device(program: Program, new: int) -> None:
    alarms, context = Channel(program.descriptors), program.node.open_context()
    program.add(new, context, context)
    program.alarms[context] = alarms


def close_device(program: Program, context: int) -> None:
    program.close_context(program.get(context, verbs.Context))


def destroy(program: Program, address: int) -> int:
    resource = program.get(address, Resource)  # type: ignore[type-abstract]
    if isinstance(resource, verbs.Context):
        raise VerbsError("a context is ended by ibv_close_device")
    return program.destroy(resource)


def alloc_pd(program: Program, new: int, context: int) -> None:
    pd = verbs.PD(program.get(context, verbs.Context))
    program.add(new, pd, pd.context)


def reg_mr(
    program: Program, new: int, pd: int, address: int, length: int, iova: int, access: int, key: int
) -> None:
    if access & Ibv.ACCESS_ZERO_BASED:
        iova = 0
    access &= ~(IGNORED_ACCESS | Ibv.ACCESS_ZERO_BASED)
    if access > sum(verbs.Access):
        raise VerbsError(f"access {access:#x} asks for more than the HCA has, such as paging", EOPNOTSUPP)
    buffer = program.buffer(address, length, writable=bool(access & verbs.Access.LOCAL_WRITE))
    mr = verbs.MR(program.get(pd, verbs.PD), buffer, access, addr=iova)
    program.add(new, mr, mr.pd.context, (key, abi.u32(mr.lkey)))


def create_channel(program: Program, new: int, context: int) -> None:
    owner = program.get(context, verbs.Context)
    program.add(new, Channel(program.descriptors), owner)


def create_cq(
    program: Program, new: int, context: int, entries: int, channel: int, vector: int, size: int, flag: int
) -> None:
    checked("comp_vector", vector, 0, 0)
    owner, events = program.get(context, verbs.Context), program.get(channel, Channel) if channel else None
    if events:
        program.check_context(events, owner)
    cq = Cq(owner, entries)
    cq.channel, cq.flag = events, flag
    program.add(new, cq, owner, (size, abi.u32(cq.cqe)))
    if events:
        events.users.add(cq)


def req_notify_cq(program: Program, cq: int, solicited_only: int) -> None:
    program.get(cq, Cq).req_notify(bool(solicited_only))


def get_event(program: Program, owner: int, result: int) -> bool:
    """From a completion channel or a context. False if there is none."""
    source = program.get(owner, Resource)  # type: ignore[type-abstract]
    channel = program.alarms[source] if isinstance(source, verbs.Context) else program.get(owner, Channel)
    return program.give_event(channel, result)


def create_srq(program: Program, new: int, pd: int, attr: int) -> None:
    asked = program.load(abi.SrqAttr, attr)
    checked("max_sge", asked.max_sge, 0, rings.MAX_SGE)
    srq = Srq(program.get(pd, verbs.PD), asked.max_wr)
    program.add(new, srq, srq.context, (attr, abi.SrqAttr(srq.max_wr, rings.MAX_SGE, asked.srq_limit)))


def modify_srq(program: Program, srq: int, attr: int, mask: int) -> None:
    queue, limit = program.get(srq, Srq), program.load(abi.SrqAttr, attr).srq_limit
    if mask & ~Ibv.SRQ_LIMIT:
        raise VerbsError("an SRQ cannot be resized", EOPNOTSUPP)
    if mask:
        queue.modify(srq_limit=limit)
        queue.limit = limit


def query_srq(program: Program, srq: int, result: int) -> None:
    queue = program.get(srq, Srq)
    program.store(result, abi.SrqAttr(queue.max_wr, rings.MAX_SGE, queue.limit))
