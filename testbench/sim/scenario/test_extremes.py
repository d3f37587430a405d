"""Files with absurd numbers, depths and lengths end soon, and in a value or one clear line."""

import time

import pytest

from verbena.sim.errors import InputError
from verbena.sim.scenario import workload
from verbena.sim.scenario.description import HostSettings
from verbena.sim.scenario.loading import load
from verbena.testbench.sim.scenario.command import FLOW, HEAD, ROCE_STAR, STAR, save

HUGE = "0x" + "f" * 4000
WIDE = HEAD + '[topology]\nkind = "line"\nswitches = 8\nhosts_per_switch = 250\n'
TOPOLOGY, FLOWS = HEAD + '[topology]\nfile = "other"\n', ROCE_STAR + '[[traffic]]\nfile = "other"\n'
CONTROL = ROCE_STAR + '[transport]\ncontrol = "hpcc"\n'

REFUSED = {
    "huge version": (f"version = {HUGE}", "", "more than 64 bits"),
    "huge host": (STAR + FLOW.replace('"h1"', HUGE), "", "more than 64 bits"),
    "huge decimal": (STAR + f"rate = {'9' * 5000}", "", "more than 64 bits"),
    "huge setting": (CONTROL + f"settings.ETA = {'9' * 400}", "", "more than 64 bits"),
    "deep value": (STAR + "length = " + ("{" + "a." * 40 + "a = ") * 40 + "1" + "}" * 40, "", "too deeply"),
    "long key": (HEAD + "a.'a' . \"a\"." * 20_000 + "a = 1", "", "too deeply"),
    "long heading": (HEAD + "[" + "a." * 200_000 + "a]", "", "too deeply"),
    "wide quantity": (STAR + f'length = "1{" " * 100_000}1"', "", "is not a length"),
    "tall value": (
        "description = '''" + "x\n" * 30_000 + "'''\n" + STAR + "x = 1",
        "",
        "s.toml: topology.x: ",
    ),
    "slow link": (STAR + "[parameters]\nlink_gbps = 1e-30", "", "link_gbps: it must be at least 0.01"),
    "huge count": (FLOWS, "1e30", "other:1: the number of flows is 1e30; it must be a whole number"),
    "huge node": (TOPOLOGY, "2 0 1\n1e99 1 1Gbps 1us 0", "other:2: a node's id is 1e99"),
    "early stop": (FLOWS + 'format = "ns3-rdma"', "1\n0 1 3 9 2.0 2.0", "other:2: the stop must be later"),
    "many lines": (FLOWS, "a\n" * 2_100_000, "other: it is above the limit of 2,097,152 lines"),
    "long name": (f"TOPOLOGY_FILE {'x' * 300}\nFLOW_FILE f\nCC_MODE 1", "", "TOPOLOGY_FILE: cannot read "),
    "no flows": ("TOPOLOGY_FILE t\nCC_MODE 1", "", "s.toml: FLOW_FILE: it is missing"),
    "no topology": ("FLOW_FILE f\nCC_MODE 1", "", "s.toml: TOPOLOGY_FILE: it is missing"),
    "port 0": (TOPOLOGY, 'Switch 8 "s"\n[0] "a"[1]\nHca 1 "a"', 'other:2: "s" has no port 0; it has 8'),
    "long word": (TOPOLOGY, "guid" * 100_000, "other:1: the line is above the limit"),
    "looped link": (TOPOLOGY, "include loop", "other:1: cannot read"),
}


@pytest.fixture(autouse=True)
def _soon():
    started = time.process_time()
    yield
    assert time.process_time() - started < 3


@pytest.mark.parametrize("case", REFUSED)
def test_an_extreme_is_refused(case, tmp_path):
    text, other, cause = REFUSED[case]
    save(tmp_path, other, "other")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError) as refusal:
        load(str(save(tmp_path, text)))
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    "value", [HUGE, "{" + "a." * 2000 + "a = 1}", "\x1b[2J"], ids=["huge", "deep", "escape"]
)
def test_an_extreme_setting_is_refused(value):
    with pytest.raises(InputError, match="it must be a whole number") as refusal:
        load("ib-incast", settings=[f"qps={value}"])
    assert str(refusal.value).isprintable()


def test_the_choices_that_a_refusal_lists_are_printable(tmp_path):
    path = save(tmp_path, ROCE_STAR + '[pfc]\n"\\u001b[2J" = []')
    with pytest.raises(InputError, match=r"choose from \?\[2J"):
        load(str(path), settings=["pfc.other.key=1"])


def test_entries_that_may_give_no_flow_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(workload, "MAX_SOURCES", 2)
    save(tmp_path, "0", "other")
    text = FLOWS + '[[traffic]]\nkind = "load"\nload = 0\nduration = "1 s"\nsizes = [["1 B", 1]]\n' + FLOW
    assert len(load(str(save(tmp_path, text))).flows) == 1
    with pytest.raises(InputError, match=r"traffic\[3\]: it is above the limit of 2 entries"):
        load(str(save(tmp_path, text + '[[traffic]]\nfile = "other"')))


def test_many_entries_for_many_hosts_apply_in_order(tmp_path):
    entries = [
        'host = 1\nmiss_limit = 5\npage_size = "2 MiB"',
        *["miss_limit = 1"] * 3000,
        "host = 2\nmiss_limit = 9",
    ]
    hosts = load(str(save(tmp_path, WIDE + "".join(f"[[hosts]]\n{each}\n" for each in entries)))).hosts
    assert list(hosts.values())[:3] == [
        HostSettings(4096, 1),
        HostSettings(2 << 20, 1),
        HostSettings(4096, 9),
    ]
