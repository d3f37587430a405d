"""Checks the plan, and prints its counts or the rules that match a word."""

import argparse
from pathlib import Path

from verbena.sim.cli.common import Status, print_table
from verbena.sim.errors import InputError
from verbena.sim.toolchain import progress
from verbena.testbench.plan import rules
from verbena.testbench.plan.catalogue import Catalogue
from verbena.testbench.plan.faults import faults


def main(argv=None):
    parser = argparse.ArgumentParser("python -m verbena.testbench.plan", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", help="show the rules that have all of these")
    parser.add_argument(
        "--topics", type=Path, default=rules.TOPICS, metavar="DIR", help="another plan's files"
    )
    options = parser.parse_args(argv)
    try:
        topics = rules.read(options.topics)
        if options.words:
            _print_matches(topics, options.words)
        else:
            _print_counts(topics)
    except (InputError, OSError) as error:
        progress(str(error))
        return Status.UNUSABLE
    found = list(faults(topics, Catalogue()))
    for line in found:
        print(f"FAILED {line}")
    return Status.FAULTY if found else Status.GOOD


def _print_counts(topics):
    every = [rule for topic in topics for rule in topic.rules]
    rows = [_row(topic.title, topic.rules) for topic in topics]
    print_table(["topic", ">rules", ">proved", ">untested", ">tests"], [*rows, _row("All", every)])
    if untested := [rule for rule in every if rule.untested]:
        print()
    for rule in untested:
        _print_rule(rule)


def _row(title, listed):
    proved = sum(any(test.startswith("proof:") for test in rule.tests) for rule in listed)
    untested = sum(not rule.tests for rule in listed)
    return title, len(listed), proved, untested, len({test for rule in listed for test in rule.tests})


def _print_matches(topics, words):
    def matches(rule):
        text = " ".join((rule.id, rule.says, rule.untested, *rule.tests)).lower()
        return all(word.lower() in text for word in words)

    if not (found := [rule for topic in topics for rule in topic.rules if matches(rule)]):
        raise InputError(f"no rule has {' and '.join(map(repr, words))}")
    for rule in found:
        _print_rule(rule)


def _print_rule(rule):
    print(f"{rule.id}: {rule.says}")
    for line in rule.tests or [f"untested: {rule.untested}"]:
        print(f"    {line}")
