"""What would make a plan untrue."""

from difflib import get_close_matches

from verbena.testbench.plan.catalogue import KINDS


def faults(topics, catalogue):
    """A line for each."""
    homes = {}
    for topic in topics:
        for rule in topic.rules:
            place = f"{topic.path.name}: {rule.id}"
            if rule.id in homes:
                yield f"{place}: the id is already used in {homes[rule.id]}"
            homes.setdefault(rule.id, topic.path.name)
            if not rule.tests and not rule.untested:
                yield f"{place}: it needs tests, or `untested` with the reason"
            if rule.tests and rule.untested:
                yield f"{place}: it has tests, so it cannot be `untested`"
            for test in rule.tests:
                if test not in catalogue:
                    yield f"{place}: there is no test {test}{_hint(test, catalogue)}"


def _hint(test, catalogue):
    if test.partition(":")[0] not in KINDS:
        return f"; a name starts with one of {', '.join(f'{kind}:' for kind in KINDS)}"
    close = get_close_matches(test, catalogue.beside(test), 1, 0.75)
    return f"; did you mean {close[0]}?" if close else ""
