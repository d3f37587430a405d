"""Turns the configuration of HPCC's simulator into what a scenario file would hold."""

import os
import re
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from verbena.sim.errors import InputError
from verbena.sim.scenario.foreign.lines import GBPS, Line, lines
from verbena.sim.scenario.places import Keys, printable

_KEY = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+")
_MODES = {1: "dcqcn", 3: "hpcc", 8: "dctcp"}
_OTHER_MODES = {7: "TIMELY", 10: "HPCC-PINT"}
_DCQCN = {
    "ALPHA_RESUME_INTERVAL": ("alpha_timer", "us"),
    "RATE_DECREASE_INTERVAL": ("cut_interval", "us"),
    "RP_TIMER": ("rate_timer", "us"),
    "RATE_AI": ("additive", "Gb/s"),
    "RATE_HAI": ("hyper", "Gb/s"),
    "MIN_RATE": ("min_rate", "Gb/s"),
}
_SETTINGS = {
    "hpcc": {
        "U_TARGET": "ETA",
        "MI_THRESH": "MAX_STAGE",
        "RATE_AI": "ADDITIVE_GBPS",
        "MIN_RATE": "LEAST_GBPS",
    },
    "dctcp": {"EWMA_GAIN": "GAIN"},
}
_LEVELS = ("KMIN_MAP", "KMAX_MAP", "PMAX_MAP")


@dataclass
class Source:
    """What a scenario is made from."""

    data: dict[str, Any]
    toml: str = ""
    origins: dict[Keys, str] = field(default_factory=dict)
    """What to blame for a key."""
    notes: list[str] = field(default_factory=list)
    stop_ns: float | None = None
    """On the clock of its file of flows."""


def is_config(text: str) -> bool:
    first = next(lines(Path(), text), None)
    return bool(first and _KEY.fullmatch(first.words[0]) and not "".join(first.words[1:]).startswith("="))


def translate(path: Path, text: str) -> Source:
    return _Translator(path, text).source


class _Translator:
    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._left = {row.words[0]: row for row in lines(path, text) if _KEY.fullmatch(row.words[0])}
        self.source = Source({"version": 1, "preset": "roce100", "engine": "fabric", "traffic": [{}]})
        self._file("TOPOLOGY_FILE", "topology")
        self._file("FLOW_FILE", "traffic", 0)
        self._general()
        self._control()
        self._marking()
        if self._left:
            self.source.notes.append(f"{path}: these keys are ignored: {', '.join(self._left)}")

    def _put(self, row: Line, value: object, *keys: str | int) -> None:
        self._store(value, keys)
        self.source.origins[keys] = f"line {row.place.line}: {row.words[0]}"

    def _store(self, value: object, keys: Keys) -> None:
        table: Any = self.source.data
        for key in keys[:-1]:
            table = table[key] if isinstance(key, int) else table.setdefault(key, {})
        table[keys[-1]] = value

    def _file(self, key: str, *table: str | int) -> None:
        """HPCC runs in the folder above its configuration, which may have been copied elsewhere since."""
        if row := self._left.pop(key, None):
            named, folder = Path(printable(" ".join(row.words[1:]))), self._path.parent
            places = (folder / ".." / named, folder / named, folder / named.name)
            # Unlike Path.is_file, this does not raise for a name that is too long.
            self._put(row, str(next(filter(os.path.isfile, places), named)), *table, "file")
        else:  # The command line may yet give one.
            self._store("file", (*table, "kind"))
            self.source.origins[*table, "file"] = key

    def _general(self) -> None:
        take = self._left.pop
        if row := take("PACKET_PAYLOAD_SIZE", None):
            self._put(row, row.whole(1, "the payload"), "traffic", 0, "mtu")
        if row := take("SIMULATOR_STOP_TIME", None):
            self.source.stop_ns = float(row.number(1, "the time")) * 1e9
        if row := take("BUFFER_SIZE", None):
            self._put(row, f"{row.whole(1, 'the buffer')} MiB", "fabric", "switch_buffer")
        if (row := take("L2_BACK_TO_ZERO", None)) and row.whole(1, "the flag", 1):
            self._put(row, "go-back-0", "transport", "kind")
        if (row := take("ERROR_RATE_PER_LINK", None)) and (chance := float(row.number(1, "the error rate"))):
            self._put(row, [{"kind": "loss", "probability": chance}], "faults")
        if (row := self._left.get("L2_ACK_INTERVAL")) and (size := row.whole(1, "the interval")):
            mtu = self.source.data["traffic"][0].get("mtu") or 4096
            self._put(take("L2_ACK_INTERVAL"), -(-size // mtu), "transport", "ack_every")

    def _control(self) -> None:
        if (row := self._left.pop("CC_MODE", None)) is None:
            raise InputError(f"{self._path}: CC_MODE is missing")
        if (number := row.whole(1, "CC_MODE")) not in _MODES:
            raise row.place.error(
                f"CC_MODE {number} is {_OTHER_MODES.get(number, 'no mode of HPCC')}; "
                "there are 1 for DCQCN, 3 for HPCC and 8 for DCTCP, and transport.control takes your own"
            )
        if (mode := _MODES[number]) != "dcqcn":
            self._put(row, mode, "transport", "control")
            for key, name in _SETTINGS[mode].items():
                if each := self._left.pop(key, None):
                    value = each.number(1, key, GBPS) if "GBPS" in name else each.number(1, key)
                    self._put(each, float(value), "transport", "settings", name)
            return
        # Its receivers flag every ACK, and its senders have no byte counter.
        for name, text in {"setting": "mellanox", "cnp_interval": "0 us", "byte_counter": "1 GB"}.items():
            self._put(row, text, "dcqcn", name)
        for key, (name, unit) in _DCQCN.items():
            if each := self._left.pop(key, None):
                value = each.number(1, key, GBPS) if unit == "Gb/s" else each.number(1, key)
                self._put(each, f"{value:f} {unit}", "dcqcn", name)
        for key, name, kind in (
            ("EWMA_GAIN", "g", float),
            ("CLAMP_TARGET_RATE", "clamp_target", bool),
            ("FAST_RECOVERY_TIMES", "fast_recovery_steps", int),
        ):
            if each := self._left.pop(key, None):
                self._put(each, kind(each.number(1, key)), "dcqcn", name)

    def _marking(self) -> None:
        row = self._left.pop("ENABLE_QCN", None)
        if row and not row.whole(1, "the flag", 1):
            self._put(row, False, "ecn", "enabled")
        elif all(key in self._left for key in _LEVELS):
            rows = [self._left.pop(key) for key in _LEVELS]
            low, high, chance = map(_by_rate, rows)
            if not low.keys() == high.keys() == chance.keys():
                raise rows[0].place.error(f"{', '.join(_LEVELS)} must list the same rates")
            levels = [
                {
                    "rate": f"{rate:f} Gb/s",
                    "kmin": f"{low[rate]:f} kB",
                    "kmax": f"{high[rate]:f} kB",
                    "pmax": float(chance[rate]),
                }
                for rate in low
            ]
            self._put(rows[0], levels, "ecn", "by_rate")


def _by_rate(row: Line) -> dict[Decimal, Decimal]:
    pairs = range(1, row.whole(1, "the number of rates", len(row.words)) + 1)
    return {row.number(2 * nth, "a rate", GBPS): row.number(2 * nth + 1, "a level") for nth in pairs}
