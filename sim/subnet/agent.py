"""What the subnet and performance agents have in common: Get and Set of attributes, and refusals."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from verbena.models.spec.mad import BASE_VERSION, Method, Status
from verbena.sim.subnet.mad import Mad


class Query(NamedTuple):
    modifier: int
    data: bytes
    arrival_port: int


class Access(NamedTuple):
    """The ways to one attribute."""

    get: Callable[[Query], bytes]
    set: Callable[[Query], None] | None = None


class BadValueError(Exception):
    """In an attribute or its modifier. A Set that raises it has changed nothing."""


def require(holds: object) -> None:
    if not holds:
        raise BadValueError


def respond(attributes: Mapping[int, Access], mad: Mad, arrival_port: int) -> Mad:
    """Carries out a request. Even a Set that is refused is answered with the attribute as it now is."""
    if (mad.base_version, mad.class_version) != (BASE_VERSION, 1):
        return mad.answer(status=Status.BAD_VERSION)
    if mad.method not in (Method.GET, Method.SET):
        return mad.answer(status=Status.BAD_METHOD)
    access = attributes.get(mad.attribute)
    if not access or (mad.method == Method.SET and not access.set):
        return mad.answer(status=Status.BAD_ATTRIBUTE)
    query, status = Query(mad.modifier, mad.data, arrival_port), Status.OK
    try:
        if access.set and mad.method == Method.SET:
            access.set(query)
    except BadValueError:
        status = Status.BAD_VALUE
    try:
        return mad.answer(access.get(query), status)
    except BadValueError:
        return mad.answer(status=Status.BAD_VALUE)
