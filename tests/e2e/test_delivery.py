"""When bytes reach a program's memory, that nothing is lost or doubled, and who may reach it."""

import re
from typing import Any

from harness import FabricTest, require


class Delivery(FabricTest):
    def setUp(self) -> None:
        self.fabric.up()

    def check(self, scenario: str) -> None:
        self.fabric.run_pair("delivery", scenario, timeout=90)

    def test_a_larger_send_arrives_without_a_poll(self) -> None:
        self.check("spinning")

    def test_it_is_there_before_a_later_write(self) -> None:
        self.check("flag")
        self.fabric.run_pair("delivery", "flag", launcher=["no_cross_memory"], timeout=90)

    def test_both_complete_while_the_receiver_is_stopped(self) -> None:
        self.check("flag-while-stopped")

    def test_a_request_whose_sender_is_stopped_at_its_end_lands_once(self) -> None:
        # A stop falls at the end of a cross-memory call, but anywhere in a mapped copy.
        env = {"SOFTBAND_MAPPED_REGIONS": "off"}
        self.fabric.run_pair("delivery", "once", timeout=90, env=env)

    def test_a_channel_keeps_any_number_of_events(self) -> None:
        self.check("many-events")


class Tracers(FabricTest):
    def calls(self, **options: Any) -> str:
        require("strace")
        # The calls succeed as they would under Yama, which this kernel may lack.
        strace = ["strace", "-e", "trace=prctl", "-e", "inject=prctl:retval=0"]
        trace = self.fabric.run_on("n1", *strace, "tracers", **options).stderr
        found = re.findall(r'PR_SET_NAME, "(\w+)"|PR_SET_PTRACER, (?:PR_SET_PTRACER_)?(\w+)', trace)
        return " ".join(mark or tracer for mark, tracer in found)

    def test_any_may_trace_only_while_peers_can_reach_private_memory(self) -> None:
        self.assertEqual(self.calls(), "source target ANY last 0 own 1 ANY 1 0 exec ANY 0 ANY 0")

    def test_none_may_without_cross_memory_calls(self) -> None:
        calls = self.calls(env={"SOFTBAND_CROSS_MEMORY": "off"})
        self.assertEqual(calls, "source target last own 1 0 exec")
