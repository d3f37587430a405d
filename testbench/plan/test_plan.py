"""The plan is true, and a plan that is not is caught."""

import pytest

from verbena.sim.errors import InputError
from verbena.testbench.formal.proof import all_proofs
from verbena.testbench.plan import rules
from verbena.testbench.plan.catalogue import Catalogue
from verbena.testbench.plan.command import main
from verbena.testbench.plan.faults import faults
from verbena.testbench.suite import trials

CATALOGUE = Catalogue()
HEAD = 'version = 1\ntitle = "Pings"\n'
SOURCES = {
    "hca:ping": ("hca/cases/deep/a.py", "@case(presets=NARROW)\n"),
    "switch:ping": ("switch/ethernet/cases/a.py", "@case\n"),
    "streamer:ping": ("streamer/a.py", "@case()\n"),
    "proof:ping": ("formal/properties/a.py", "@proof(FAULT)\n"),
    "cocotb:hdl/tb_a.py:ping": ("hdl/tb_a.py", "@cocotb.test()\nasync "),
    "pytest:sim/test_a.py:test_ping": ("sim/test_a.py", ""),
}


def rule(name="a.b", **keys):
    return f'[[rule]]\nid = "{name}"\nsays = "It answers."\n' + "".join(
        f"{k} = {v!r}\n" for k, v in keys.items()
    )


def faults_of(folder, *texts):
    for number, text in enumerate(texts):
        (folder / f"{number}.toml").write_text(HEAD + text)
    return list(faults(rules.read(folder), Catalogue(folder)))


def test_the_plan_has_no_fault():
    assert list(faults(rules.read(), CATALOGUE)) == []


def test_what_the_source_declares_is_what_runs():
    running = {f"{trial.design}:{trial.name}" for trial in trials()}
    running |= {f"proof:{proof.build.func.__name__}" for proof in all_proofs().values()}
    for kind in ("hca", "switch", "streamer", "proof"):
        assert CATALOGUE.beside(f"{kind}:") - running == set()


@pytest.mark.parametrize("test", SOURCES)
def test_a_test_that_is_gone_is_caught(test, tmp_path):
    (file, declaration), name = SOURCES[test], test.rpartition(":")[2]
    (path := tmp_path / file).parent.mkdir(parents=True)
    path.write_text(f"{declaration}def {name}(rig): ...")
    assert faults_of(tmp_path, rule(tests=[test])) == []

    gone = f"0.toml: a.b: there is no test {test}"
    path.write_text(f"{declaration}def {name}s(rig): ...")
    assert faults_of(tmp_path, rule(tests=[test])) == [f"{gone}; did you mean {test}s?"]
    for source in (f"@pytest.mark.skip\ndef {name}(rig): ...", f'"""\n{declaration}def {name}(rig): ..."""'):
        path.write_text(source)
        assert faults_of(tmp_path, rule(tests=[test])) == [gone]
    path.unlink()
    assert faults_of(tmp_path, rule(tests=[test])) == [gone]


@pytest.mark.parametrize(
    ("texts", "fault"),
    [
        ([rule(untested="No peer.")] * 2, "1.toml: a.b: the id is already used in 0.toml"),
        ([rule(untested="No peer.") * 2], "0.toml: a.b: the id is already used in 0.toml"),
        ([rule()], "it needs tests, or `untested` with the reason"),
        ([rule(tests=[], untested=" ")], "it needs tests"),
        ([rule(tests=["hca:a"], untested="No peer.")], "it cannot be `untested`"),
        ([rule(tests=["ping"])], "there is no test ping; a name starts with one of hca:"),
    ],
)
def test_a_rule_that_is_unsound_is_caught(texts, fault, tmp_path):
    assert fault in faults_of(tmp_path, *texts)[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version = 2", "its version is 2; it must be 1"),
        ("title = ", "it is not valid TOML"),
        (HEAD, "rule is missing"),
        (HEAD + "rule = [1]", "rule 1: it must be a table"),
        (HEAD + rule() + rule(test=["hca:a"]), "rule 2: there is no key 'test'"),
        (HEAD + rule(tests="hca:a"), "tests must be a list"),
        (HEAD + rule(tests=[1]), "each of its tests must be text"),
        (HEAD + rule("Ping"), "its id is 'Ping'"),
        (HEAD + rule().replace("It answers.", ""), "says is missing"),
    ],
    ids=range(9),
)
def test_a_file_of_another_form_is_refused(text, cause, tmp_path):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=f"a.toml: .*{cause}"):
        rules.read(tmp_path)


def test_the_command_counts_shows_and_fails(tmp_path, capsys):
    def run(*words):
        return main([*words, "--topics", str(tmp_path)]), " ".join(capsys.readouterr().out.split())

    assert run() == (2, "")
    own = "pytest:plan/test_plan.py:test_the_plan_has_no_fault"
    (tmp_path / "a.toml").write_text(
        HEAD + rule(tests=[own, "proof:fifo"]) + rule("a.c", untested="No peer.")
    )
    status, out = run()
    assert (status, out[out.index("Pings") :]) == (
        0,
        "Pings 2 1 1 2 All 2 1 1 2 a.c: It answers. untested: No peer.",
    )
    assert run("ANSWERS", "fifo") == (0, f"a.b: It answers. {own} proof:fifo")
    assert run("pong") == (2, "")
    (tmp_path / "b.toml").write_text(HEAD + rule("b.a"))
    assert run("b.a")[0] == 1
