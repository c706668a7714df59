"""A much-used region is mapped by its peers, and its program cannot tell."""

import os
import random
import signal
import time
from pathlib import Path
from typing import Any

from harness import FabricTest, Process, lacking

NAMESPACES = ["--map-current-user", "--pid", "--net", "--ipc", "--mount-proc"]
CONTAINER = ["unshare", *NAMESPACES, "--fork", "--kill-child"]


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
        for obstacle in "ring", "on-demand", "visitor", "clone", "socket-timeout":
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


class WithoutCrossMemoryCalls(FabricTest):
    def test_deep_queues_leave_the_inbox(self) -> None:
        self.fabric.up()
        for kind in "write", "read", "atomic":
            client, server = self.fabric.start_pair(
                "mapped_streams", "deep", kind, launcher=["no_cross_memory"]
            )
            client.wait_output("mapped")
            server.stop()
            (self.fabric.folder / "stopped").touch()
            client.wait_output("done")
            server.signal(signal.SIGCONT)
            client.finish()
            server.finish()


class Containers(FabricTest):
    """Each end has namespaces of its own, and shares none with the supervisor."""

    def setUp(self) -> None:
        if self.fabric.execute(*CONTAINER, "true", status=None).returncode:
            lacking("user, PID and mount namespaces")
        self.fabric.up()

    def start_stream(self, scenario: str) -> tuple[Process, Process]:
        client, server = self.fabric.start_pair("mapped_streams", scenario, launcher=CONTAINER)
        client.wait_output("mapped")
        return client, server

    def stop(self, container: Process) -> None:
        first = Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text().strip()
        threads = list(Path(f"/proc/{first}/task").glob("*/stat"))
        os.killpg(container.pid, signal.SIGSTOP)
        container.wait_for(lambda: all(") T " in stat.read_text() for stat in threads), "the stop")

    def test_a_stopped_writer_stores_nothing_after_deregistration(self) -> None:
        client, server = self.start_stream("writer-stopped")
        for looks in range(1, 100):
            os.killpg(client.pid, signal.SIGCONT)
            time.sleep(0.002)
            self.stop(client)
            (self.fabric.folder / "stopped").touch()
            server.wait_output(f"(looked.*\n){{{looks}}}")
            if "within a Write" in server.stdout:
                break
        server.wait_output("deregistered")
        os.killpg(client.pid, signal.SIGCONT)
        self.assertIn("remote access error", client.finish().stdout)
        server.finish()

    def test_the_owner_outlives_a_killed_writer(self) -> None:
        client, server = self.start_stream("end-killed")
        client.kill()
        server.finish()

    def test_the_writer_lets_go_of_a_killed_owners_pages_and_nobody_keeps_them(self) -> None:
        client, server = self.start_stream("end-killed")
        server.kill()
        self.assertIn("retry counter exceeded", client.finish().stdout)
        descriptors = self.fabric.execute("ls", "-l", f"/proc/{self.fabric.supervisor_pid()}/fd/")
        self.assertNotRegex(descriptors.stdout, "softband-regions|-> /proc")
