"""Reads the plan's files."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from verbena.sim.errors import InputError

VERSION = 1
TOPICS = Path(__file__).with_name("topics")

_TOPIC_KEYS = {"version": int, "title": str, "rule": list}
_RULE_KEYS = {"id": str, "says": str, "tests": list, "untested": str}
_TYPE_NAMES = {int: "a whole number", str: "text", list: "a list"}
_ID = re.compile(r"[a-z0-9-]+\.[a-z0-9-]+")


@dataclass(frozen=True)
class Rule:
    id: str
    says: str
    tests: tuple[str, ...] = ()
    untested: str = ""
    """Why it has no test."""


@dataclass(frozen=True)
class Topic:
    path: Path
    title: str
    rules: tuple[Rule, ...]


def read(folder=TOPICS):
    """Raises InputError for a file that does not have the plan's form."""
    if not (paths := sorted(folder.glob("*.toml"))):
        raise InputError(f"{folder}: it has no TOML file")
    return [_topic(path) for path in paths]


def _topic(path):
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{path}: it is not valid TOML: {error}") from None
    if data.get("version") != VERSION:
        raise InputError(f"{path}: its version is {data.get('version', 'missing')}; it must be {VERSION}")
    _check_keys(data, _TOPIC_KEYS, _TOPIC_KEYS, path)
    rules = (_rule(table, f"{path}: rule {number}") for number, table in enumerate(data["rule"], 1))
    return Topic(path, data["title"], tuple(rules))


def _rule(table, place):
    if not isinstance(table, dict):
        raise InputError(f"{place}: it must be a table, headed [[rule]]")
    _check_keys(table, _RULE_KEYS, ("id", "says"), place)
    if not _ID.fullmatch(table["id"]):
        raise InputError(f'{place}: its id is {table["id"]!r}; write one such as "requester.ack-req"')
    tests = tuple(table.get("tests", ()))
    if not all(isinstance(test, str) for test in tests):
        raise InputError(f"{place}: each of its tests must be text")
    return Rule(table["id"], table["says"], tests, table.get("untested", "").strip())


def _check_keys(table, kinds, needed, place):
    for key, value in table.items():
        if key not in kinds:
            raise InputError(f"{place}: there is no key {key!r}; choose from {', '.join(kinds)}")
        if type(value) is not kinds[key]:
            raise InputError(f"{place}: {key} must be {_TYPE_NAMES[kinds[key]]}")
    for key in needed:
        if not table.get(key):
            raise InputError(f"{place}: {key} is missing")
