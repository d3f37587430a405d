"""Writes results as the JUnit file that CI systems read."""

import re
from collections import defaultdict
from dataclasses import dataclass
from xml.etree import ElementTree

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True)
class Entry:
    suite: str
    name: str
    seconds: float
    kind: str | None = None
    """One of "failure", "error" and "skipped", or None if it passed."""
    message: str = ""
    text: str = ""


def write(entries, path, **properties):
    root, suites = ElementTree.Element("testsuites", name="verbena"), defaultdict(list)
    for entry in entries:
        suites[entry.suite].append(entry)
    for name, own in suites.items():
        kinds = [entry.kind for entry in own]
        suite = ElementTree.SubElement(
            root,
            "testsuite",
            name=name,
            tests=str(len(own)),
            failures=str(kinds.count("failure")),
            errors=str(kinds.count("error")),
            skipped=str(kinds.count("skipped")),
            time=f"{sum(entry.seconds for entry in own):.3f}",
        )
        listed = ElementTree.SubElement(suite, "properties")
        for key, value in properties.items():
            ElementTree.SubElement(listed, "property", name=key, value=str(value))
        for entry in own:
            time = f"{entry.seconds:.3f}"
            record = ElementTree.SubElement(suite, "testcase", classname=name, name=entry.name, time=time)
            if entry.kind:
                outcome = ElementTree.SubElement(record, entry.kind, message=entry.message)
                outcome.text = _NOT_XML.sub("?", entry.text)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
