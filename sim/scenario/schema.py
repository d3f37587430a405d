"""The keys of a scenario file, and what each may hold.

Files must open for ever. So a key is never removed or given another meaning, and a new one has a default.
A new topology, workload or fault is a new `kind`.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError, model_validator

from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.port import MANAGEMENT_VL
from verbena.models.spec.rates import LinkRate
from verbena.sim.scenario import units
from verbena.sim.scenario.description import Operation
from verbena.sim.scenario.places import Place, shown, unknown

VERSION = 1
MAX_DEVICES = 16384
MAX_PORT = 254
MAX_NAME = 128
SLS = 16


def _whole(low: int, high: int) -> PlainValidator:
    def check(value: object) -> int:
        if type(value) is not int or not low <= value <= high:
            raise ValueError(f"it is {shown(value)}; it must be a whole number from {low:,} to {high:,}")
        return value

    return PlainValidator(check)


def _choice(what: str, names: Collection[str], make: Callable[[str], object] = str) -> PlainValidator:
    def check(value: object) -> object:
        if not isinstance(value, str) or value.lower() not in names:
            raise ValueError(unknown(what, value, names))
        return make(value.lower())

    return PlainValidator(check)


def _name(value: object) -> str:
    if not isinstance(value, str) or not value.isprintable() or not 0 < len(value.strip()) <= MAX_NAME:
        raise ValueError(f"{shown(value)} is no name; give 1 to {MAX_NAME} printable characters in quotes")
    return value


def _path(value: object) -> str:
    if not isinstance(value, str) or not value.isprintable():
        raise ValueError(f"{shown(value)} is no path; one with backslashes needs single quotes")
    return value


def _host(value: object) -> str | int:
    return value if type(value) is int else _name(value)


def _mtu(value: object) -> int:
    size = value if type(value) is int else units.size_bytes(value)
    if size not in MTU_BYTES.values():
        raise ValueError(f"it is {shown(value)}; it must be one of {', '.join(map(str, MTU_BYTES.values()))}")
    return size


def _span(value: object) -> float:
    if not (ns := math.inf if value == "never" else units.nanoseconds(value)):
        raise ValueError('it must be above 0, or "never"')
    return ns


Name = Annotated[str, PlainValidator(_name)]
Host = Annotated[str | int, PlainValidator(_host)]
Time = Annotated[float, PlainValidator(units.nanoseconds)]
Span = Annotated[float, PlainValidator(_span)]
Devices = Annotated[int, _whole(1, MAX_DEVICES)]
Vl = Annotated[int, _whole(0, MANAGEMENT_VL - 1)]


class _UnknownKeyError(ValueError):
    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


class Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, data: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in keys:
                raise _UnknownKeyError(key, unknown("key", key, keys))
        return data


def _kinds(tables: Mapping[str, type[Table]], default: Callable[[Any], str] | None = None) -> PlainValidator:
    """Reads a table as whichever of `tables` its `kind` names."""

    def check(data: object) -> Table:
        if not isinstance(data, dict):
            raise ValueError(f"it is {shown(data)}; it must be a table")
        kind = data.get("kind", default(data) if default else None)
        if kind is None:
            raise ValueError(f"it needs a kind; choose from {', '.join(tables)}")
        if not isinstance(kind, str) or kind not in tables:
            raise _UnknownKeyError("kind", unknown("kind", kind, tables))
        return tables[kind].model_validate(data | {"kind": kind})

    return PlainValidator(check)


class Cable(Table):
    rate: Annotated[LinkRate | None, PlainValidator(lambda value: LinkRate.named(str(value)[:MAX_NAME]))] = (
        None
    )
    length: Annotated[float | None, PlainValidator(units.metres)] = None
    delay: Time | None = None


class Link(Cable):
    ends: list[Name]
    name: Name | None = None


class Topology(Cable):
    kind: str


class Custom(Topology):
    hosts: list[Name]
    switches: list[Name] = []
    links: list[Link]


class Star(Topology):
    hosts: Devices


class Chain(Topology):
    switches: Devices
    hosts_per_switch: Annotated[int, _whole(1, MAX_PORT)] = 1
    trunks: Annotated[int, _whole(1, MAX_PORT)] = 1


class File(Topology):
    file: Annotated[str, PlainValidator(_path)]


class Weight(Table):
    vl: Vl
    weight: Annotated[int, _whole(0, 255)]


class Subnet(Table):
    managers: list[Host] = [0]
    routing: Annotated[str, _choice("routing", ("minhop", "updown"))] = "minhop"
    lmc: Annotated[int, _whole(0, 7)] = 0
    vls: Annotated[int, _whole(1, MANAGEMENT_VL)] | None = None
    sl_to_vl: list[Vl] | None = None
    low: list[Weight] | None = None
    high: list[Weight] | None = None
    high_limit: Annotated[int, _whole(0, 255)] = 0
    hoq_life: Span = math.inf
    poll: Time | None = None


class Traffic(Table):
    kind: str
    name: Name | None = None
    operation: Annotated[Operation, _choice("operation", list(Operation), Operation)] = Operation.WRITE
    size: Annotated[int | None, PlainValidator(units.size_bytes)] = None
    count: Annotated[int, _whole(1, 10**9)] = 1
    sl: Annotated[int, _whole(0, SLS - 1)] = 0
    start: Time = 0.0
    mtu: Annotated[int, PlainValidator(_mtu)] = 4096
    depth: Annotated[int, _whole(1, 4096)] | None = None
    ack_timeout: Span | None = None
    retries: Annotated[int, _whole(0, 7)] = 7


class Flow(Traffic):
    source: Host = Field(alias="from")
    to: Host


class Incast(Traffic):
    sources: list[Host] | None = Field(None, alias="from")
    to: Host


class Permutation(Traffic):
    hosts: list[Host] | None = None
    shift: Annotated[int, _whole(1, MAX_DEVICES)] | None = None


class Fault(Table):
    kind: str


class LinkChange(Fault):
    link: Name
    at: Time


class Noise(Fault):
    probability: Annotated[float, PlainValidator(units.probability)]
    link: Name | None = None
    at: Time = 0.0
    until: Span = math.inf


class ManagerKill(Fault):
    host: Host
    at: Time


_TOPOLOGIES = {"custom": Custom, "star": Star, "line": Chain, "ring": Chain, "file": File}
_TRAFFIC = {"flow": Flow, "incast": Incast, "permutation": Permutation}
_FAULTS = {
    "link-down": LinkChange,
    "link-up": LinkChange,
    "loss": Noise,
    "corruption": Noise,
    "manager-kill": ManagerKill,
}


class Document(Table):
    version: int
    description: str = ""
    preset: str
    parameters: dict[str, Any] = {}
    seed: Annotated[int, _whole(0, (1 << 32) - 1)] = 0
    time_limit: Span = math.inf
    topology: Annotated[Topology, _kinds(_TOPOLOGIES, lambda data: "file" if "file" in data else "custom")]
    subnet: Subnet = Subnet()
    traffic: list[Annotated[Traffic, _kinds(_TRAFFIC, lambda data: "flow")]] = []
    faults: list[Annotated[Fault, _kinds(_FAULTS)]] = []


_WANTED = {
    "list_type": "a list",
    "string_type": "text in quotes",
    "model_type": "a table",
    "dict_type": "a table",
}


def validated(data: dict[str, Any], place: Place) -> Document:
    # First, since a newer file is likely to have keys that this version does not know.
    version = data.get("version")
    if version is None:
        raise place.error(f"it has no version; make `version = {VERSION}` its first line")
    if type(version) is not int or version < 1:
        raise place.at("version").error(f"it is {shown(version)}; it must be a whole number, now {VERSION}")
    if version > VERSION:
        raise place.at("version").error(
            f"the file is of version {version}, and this Verbena reads up to {VERSION}; install a newer one"
        )
    try:
        return Document.model_validate(data)
    except ValidationError as errors:
        error = errors.errors()[0]
    place, raised = place.at(*error["loc"]), error.get("ctx", {}).get("error")
    if isinstance(raised, _UnknownKeyError):
        raise place.at(raised.key).error(str(raised))
    if error["type"] == "missing":
        raise place.error("it is missing")
    if error["type"] == "list_type" and len(error["loc"]) == 1:
        raise place.error(f"it must be a list of tables, each headed [[{error['loc'][0]}]]")
    if wanted := _WANTED.get(error["type"]):
        raise place.error(f"it is {shown(error['input'])}; it must be {wanted}")
    raise place.error(str(raised or error["msg"]))
