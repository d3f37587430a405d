"""Reads a scenario, from a file or by name, with the command line's changes."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from verbena.models.spec import presets
from verbena.models.spec.limits import ParameterError
from verbena.models.spec.switch import SWITCH_PRESETS, SwitchParameters, switch_preset
from verbena.sim.errors import InputError
from verbena.sim.scenario import schema, sections
from verbena.sim.scenario.description import Scenario
from verbena.sim.scenario.ethernet import ethernet
from verbena.sim.scenario.places import Keys, Place, read_text, shown, unknown
from verbena.sim.scenario.topologies import topology

MAX_BYTES = 1 << 20

_IMPLIED_TABLES = ("parameters", "topology", "subnet", "ethernet", "pfc", "ets", "ecn", "dcqcn", "window")
"""`--set` makes them if the file lacks them."""


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.toml"))}


def load(
    name: str, *, settings: Sequence[str] = (), seed: int | None = None, topology_file: Path | None = None
) -> Scenario:
    """`name` is a built-in scenario's or else a file's. `settings` are as `--set` gives them."""
    path = built_in().get(name, Path(name))
    if not path.exists() and not path.suffix and path.name == name:
        raise InputError(unknown("file or built-in scenario", name, built_in()))
    text = read_text(path, MAX_BYTES)
    try:
        data = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{name}: it is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{name}: its lists or tables are nested too deeply") from None

    changed: dict[Keys, str] = {}
    place = Place(name, toml=text, settings=changed)
    if topology_file:
        own = data["topology"] if isinstance(data.get("topology"), dict) else {}
        data["topology"] = {key: own[key] for key in schema.Cable.model_fields if key in own}
        data["topology"]["file"] = str(topology_file)
        changed["topology", "file"] = "--topology"
    for setting in settings:
        changed |= dict.fromkeys(_apply(setting, data), f"--set {setting}")
    if seed is not None:
        data["seed"], changed["seed",] = seed, "--seed"
    folder = Path() if ("topology", "file") in changed else path.parent
    return _described(schema.validated(data, place), path.stem, place, folder)


def _apply(setting: str, data: dict[str, Any]) -> list[Keys]:
    """Sets a build parameter, or the key that a dotted name leads to, and tells which keys changed."""
    name, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or not name:
        raise InputError(f"--set {setting}: write it as NAME=VALUE")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text
    path = name.split(".")
    if len(path) == 1 and name not in schema.Document.model_fields:
        path.insert(0, "parameters")
    if path[0] == "hosts" and len(path) > 1:
        data.setdefault("hosts", [{}])

    def put(table: Any, path: list[str], keys: Keys) -> Iterator[Keys]:
        first, *rest = path
        if isinstance(table, list) and first.isdecimal() and rest and first in map(str, range(len(table))):
            yield from put(table[int(first)], rest, (*keys, int(first)))
        elif isinstance(table, list) and table and not first.isdecimal():
            for number, entry in enumerate(table):
                yield from put(entry, path, (*keys, number))
        elif not isinstance(table, dict):
            raise InputError(f"--set {setting}: the scenario has no such table")
        elif rest:
            if first not in table and (keys or first not in _IMPLIED_TABLES):
                known = [*_tables(table), *(() if keys else _IMPLIED_TABLES)]
                raise InputError(f"--set {setting}: {unknown('table', first, dict.fromkeys(known))}")
            yield from put(table.setdefault(first, {}), rest, (*keys, first))
        else:
            table[first] = value
            yield (*keys, first)

    return list(put(data, path, ()))


def _tables(table: Mapping[str, Any]) -> list[str]:
    return [key for key, value in table.items() if isinstance(value, dict | list)]


def _described(document: schema.Document, name: str, place: Place, folder: Path) -> Scenario:
    hca, switch = _builds(document, place)
    _check_link_layer(document, place, hca.infiniband)
    network = topology(document.topology, place.at("topology"), folder, hca)
    names = sections.Names(network)
    fabric = (
        sections.subnet(document.subnet, place.at("subnet"), names, hca.lanes)
        if hca.infiniband
        else ethernet(document, place, names, hca, switch)
    )
    return Scenario(
        name=name,
        description=document.description,
        preset=document.preset,
        hca=hca,
        switch=switch,
        ports_fixed="ports" in document.parameters,
        seed=document.seed,
        time_limit_ns=document.time_limit,
        topology=network,
        fabric=fabric,
        hosts=sections.hosts(document.hosts, place.at("hosts"), names),
        window_ns=sections.window(document.window, place.at("window")),
        flows=sections.flows(document.traffic, place.at("traffic"), names, fabric, document.seed),
        faults=sections.faults(document.faults, place.at("faults"), names, fabric),
    )


def _check_link_layer(document: schema.Document, place: Place, infiniband: bool) -> None:
    other, keys = ("Ethernet", schema.ETHERNET_KEYS) if infiniband else ("InfiniBand", schema.INFINIBAND_KEYS)
    tables = [(document, place), *((each, place.at("traffic", n)) for n, each in enumerate(document.traffic))]
    for table, where in tables:
        for key in keys:
            if key in table.model_fields_set:
                raise where.at(key).error(f"it is for {other}, and the preset is {document.preset}")


def _builds(document: schema.Document, place: Place) -> tuple[presets.Parameters, SwitchParameters]:
    """A parameter goes to the HCAs, the switches or both: to whichever have one of its name."""
    preset, given = document.preset, document.parameters
    if preset not in SWITCH_PRESETS:
        raise place.at("preset").error(unknown("preset", preset, SWITCH_PRESETS))
    of_hca, of_switch = asdict(presets.PRESETS[preset]), asdict(SWITCH_PRESETS[preset])
    del of_hca["infiniband"], of_switch["infiniband"]  # The preset chooses the link layer.
    for key, value in given.items():
        if key not in of_hca | of_switch:
            raise place.at("parameters", key).error(unknown("parameter", key, of_hca | of_switch))
        if not isinstance(value, int | float | str):
            raise place.at("parameters", key).error(f"it is {shown(value)}; it must be a number")
    try:
        return (
            presets.preset(preset, **{key: given[key] for key in given if key in of_hca}),
            switch_preset(preset, **{key: given[key] for key in given if key in of_switch}),
        )
    except ParameterError as error:
        # Its message starts with the parameter that it blames.
        blamed = [key for key in given if key == str(error).split()[0]] or list(given)
        raise place.at("parameters", blamed[0]).error(str(error)) from None
