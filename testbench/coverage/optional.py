"""Trials of the builds with Reliable Datagram and with the router, whose cases are plain pytest tests."""

from functools import partial
from importlib import import_module
from inspect import signature

from verbena.testbench.hca.rd import case as rd
from verbena.testbench.hca.rd.ends import Site
from verbena.testbench.suite import Trial
from verbena.testbench.switch.router import rig as router

BUILDS = ("rd", "router")
_RD_MODULES = (
    *("claims", "leases", "failed_sends", "abandoned", "stops"),
    *("requests", "receives", "transfers", "neighbours"),
)


def _tests(package, modules, parameters):
    """Those that take no other fixture."""
    for module in modules:
        for name, test in vars(import_module(f"verbena.testbench.{package}.test_{module}")).items():
            if name.startswith("test_") and list(signature(test).parameters) == parameters:
                yield name.removeprefix("test_"), test


def _at_a_site(test):
    def play(rig):
        test.__wrapped__(rig, Site(rig, rig.a))

    play.__module__ = test.__module__
    return play


def optional_trials():
    on_rd = _tests("hca.rd", _RD_MODULES, ["run"])
    on_router = _tests("switch.router", ("forwarding", "drops"), ["rig"])
    return [
        *(
            Trial("hca", "rd", name, _at_a_site(test), partial(rd.rd_rig, rd.NARROW, "ab", test.bus))
            for name, test in on_rd
        ),
        *(
            Trial("switch", "router", name, test, partial(router.rigged, "rtl", "ib10"))
            for name, test in on_router
        ),
    ]
