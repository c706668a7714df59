"""The threaded tests, with the product itself built under ThreadSanitizer. Run by `make tsan`."""

import os
import sys

from harness import BUILD, ROOT, FabricTest, free_port, lacking
from rig import SYSTEM_PATH, staged_build

sys.path.insert(0, str(ROOT / "tests/soak"))

from crew import COUNTS, HURRY_AT, PATTERN_SIZE, TALLY_SIZE
from soak import Soak

TSAN_BUILD = BUILD / "tsan"
# A forked child joins the fabric anew, and so starts a thread.
OPTIONS = "atexit_sleep_ms=0 die_after_fork=0 exitcode=0"
EXCHANGES = 600


class RaceTest(FabricTest):
    def setUp(self) -> None:
        if not (TSAN_BUILD / "softband").exists():
            lacking(f"a build in {TSAN_BUILD}")
        self.fabric.env["PATH"] = f"{staged_build(TSAN_BUILD)}:{SYSTEM_PATH}"
        self.fabric.env["TSAN_OPTIONS"] = f"{OPTIONS} log_path={self.fabric.folder}/race"

    def reports(self) -> str:
        return "".join(path.read_text() for path in self.fabric.folder.glob("race.*"))


class Clean(RaceTest):
    def tearDown(self) -> None:
        if reports := self.reports():
            self.fail(reports)

    def test_threads_share_a_qp_and_a_cq(self) -> None:
        self.fabric.run_pair("busy_program", "threads")

    def test_the_same_through_the_helper_threads(self) -> None:
        self.fabric.run_pair("busy_program", "threads", env={"SOFTBAND_CROSS_MEMORY": "off"})

    def test_both_ends_in_one_process(self) -> None:
        self.fabric.run_on("n1", "sanitized")

    def churn(self, workload: str) -> None:
        """Four threads connect again and again to a fifth, which starts one for each connection."""
        self.fabric.write("pattern", os.urandom(PATTERN_SIZE))
        tally = self.fabric.write("tally", (bytes(HURRY_AT) + b"\1").ljust(TALLY_SIZE, b"\0"))
        jobs = ",".join([f"{workload}-server", *[f"{workload}-client"] * 4])
        worker = self.fabric.start_on(
            "n1", "soak_worker", jobs, "n1", free_port(), 1, "pattern", "tally"
        )
        worker.wait_for(lambda: COUNTS.unpack_from(tally.read_bytes())[0] > EXCHANGES, "exchanges")

    def test_threads_connect_by_the_rdma_cm(self) -> None:
        self.churn("rc")

    def test_threads_connect_by_sdp(self) -> None:
        self.churn("sdp")

    def test_sdp_with_threads_and_epoll(self) -> None:
        cases = ["threads_wake_each_other", "threads_in_both_directions", "threads_share_an_epoll"]
        run = self.fabric.softband("run", "--sdp", "sdp_calls", "epoll_nested_and_mixed", *cases)
        self.assertEqual(run.stdout.count("ok "), 1 + len(cases))

    def test_threads_share_a_disk(self) -> None:
        self.fabric.write("disk", bytes(8 << 20))
        self.fabric.start("softband", "srp", "serve", "--host", "n2", "disk").wait_output("^id_ext")
        self.fabric.execute("srp_library", "n2")

    def test_a_round_of_the_soak_with_a_capture(self) -> None:
        """Faults give the helper threads work, and a capture does the supervisor's."""
        soak = Soak(self.fabric, seed=1, workloads=("rc", "sdp", "srp"))
        self.fabric.capture_start("/dev/null")
        soak.run_round()
        self.fabric.capture_stop()


class Planted(RaceTest):
    def test_a_race_with_the_products_code_is_reported(self) -> None:
        self.fabric.run_on("n1", "sanitized", "early-reuse")
        self.assertRegex(self.reports(), "(?s)ThreadSanitizer: data race.* qp_post_send ")
        preload = TSAN_BUILD / "libsoftband-preload.so"
        self.assertIn(b"__tsan_write8", preload.read_bytes())
