"""A much-used region is mapped by its peers, and its program cannot tell."""

import random
import signal
import time
from typing import Any

from harness import FabricTest


class Bytes(FabricTest):
    def transcript(self, way: str, **options: Any) -> str:
        _, server = self.fabric.run_pair("mapped_random", "run", 1, 24, way, timeout=120, **options)
        return server.stdout

    def test_random_calls_find_the_same_bytes(self) -> None:
        self.fabric.up()
        unmapped = self.transcript("unmapped", env={"SOFTBAND_MAPPED_REGIONS": "off"})
        for call in "store", "fork", "protect", "withhold", "discard", "map":
            self.assertIn(call, unmapped)
        self.assertEqual(self.transcript("mapped"), unmapped)


class Unseen(FabricTest):
    def scenario(self, name: str, **options: Any) -> None:
        self.fabric.up()
        self.fabric.run_pair("mapped_unseen", name, timeout=60, **options)
        self.assertEqual(self.fabric.why()["failures"], [])

    def test_other_threads_calls_are_not_cut_short(self) -> None:
        self.scenario("calls")

    def test_ignored_signals_cut_no_wait_short(self) -> None:
        self.scenario("ignored-signals")

    def test_pages_that_the_kernel_holds_are_left_alone(self) -> None:
        self.scenario("ring-first")

    def test_pages_stay_mapped_while_the_kernel_holds_them(self) -> None:
        self.scenario("ring-later")

    def test_mremap_loses_no_store_where_pages_would_otherwise_stay_mapped(self) -> None:
        self.fabric.up()
        for obstacle in "ring", "on-demand", "clone", "socket-timeout":
            with self.subTest(obstacle):
                self.fabric.run_pair("mapped_unseen", "grown", obstacle)

    def test_stacks_are_left_alone(self) -> None:
        self.scenario("stacks")

    def test_the_programs_own_cross_memory_calls_lose_nothing(self) -> None:
        self.scenario("visited")

    def test_nor_do_those_of_a_process_without_a_device(self) -> None:
        self.scenario("visited-by-child")

    def test_a_process_that_is_killed_in_such_a_call_holds_nothing_back(self) -> None:
        self.scenario("visitors-killed")

    def test_pages_that_may_be_reached_on_demand_are_left_alone(self) -> None:
        self.scenario("on-demand")

    def test_children_that_share_descriptors_or_memory(self) -> None:
        self.scenario("clones")

    def test_a_wait_with_a_sockets_timeout_is_left_alone(self) -> None:
        self.scenario("socket-timeout")

    def test_a_sleeper_on_a_semaphore_inside_wakes(self) -> None:
        self.scenario("semaphore")

    def test_overlapping_regions_of_a_heap_that_shrinks(self) -> None:
        self.scenario("overlapping")

    def test_the_peer_maps_it_and_lets_go(self) -> None:
        self.scenario("peer")

    def test_where_cross_memory_calls_are_refused(self) -> None:
        self.scenario("peer", launcher=["no_cross_memory"])


class Signals(FabricTest):
    def test_a_stop_at_any_moment_holds_and_ends(self) -> None:
        self.fabric.up()
        client, server = self.fabric.start_pair("mapped_unseen", "for-ever")
        server.wait_output("switched")
        chance = random.Random(1)
        for _ in range(100):
            end = chance.choice([client, server])
            end.stop()
            end.signal(signal.SIGCONT)
            time.sleep(chance.random() / 200)
        server.wait_output("switched\n" * (server.stdout.count("switched") + 2))
