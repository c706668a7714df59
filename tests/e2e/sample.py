"""A few tests of each part that depends on the compiler, libc, the kernel or the processor.

`make systems` runs this module on each system, and test_old_kernel.py runs it in `make test`.
"""

import importlib
import unittest

TESTS = {
    "test_stock_programs.BetweenHosts": ["rping", "ibv_rc_pingpong_with_events"],
    "test_verbs.Verbs": [
        "extended_interfaces",
        "fork_exec_and_system_harm_neither_process",
        "atomics_on_a_shared_mapping_lose_nothing_to_its_owners_cpu",
    ],
    "test_pinning.Pinning": [
        "on_roce",
        "an_on_demand_region_follows_its_address",
        "why_tells_only_of_pages_that_are_gone",
    ],
    "test_sdp.StockPrograms": ["forking_socat"],
    "test_sdp.Workers": ["one_that_is_executed"],
    "test_srp.Disks": ["the_library_with_threads_and_a_child"],
    "test_check.NoEscape": ["programs_that_are_left_running_are_ended_and_count"],
    "test_private.Ending": ["a_failed_job_takes_its_programs_with_it"],
    "test_faults.PowerAndPorts": ["a_crash_ends_the_programs_of_that_host_alone"],
}


def classes(module: str, system: list[str]) -> dict[str, type]:
    """For each class of TESTS, a subclass in that module which has only the chosen tests."""
    made = {}
    for path, chosen in TESTS.items():
        source, name = path.split(".")
        base = getattr(importlib.import_module(source), name)
        every = unittest.TestLoader().getTestCaseNames(base)
        members: dict[str, object] = {test: None for test in every}
        for test in chosen:
            del members[f"test_{test}"]
        members.update(__module__=module, system=system)
        made[name] = type(name, (base,), members)
    return made


globals().update(classes(__name__, []))
