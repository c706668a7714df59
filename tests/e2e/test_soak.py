"""A short soak, and a planted fault for each thing that it looks for."""

import sys

from harness import ROOT, FabricTest, wait_until

sys.path.insert(0, str(ROOT / "tests/soak"))

from crew import DISK_PART_SIZE, PATTERN_SIZE, Failure
from soak import Soak

ROUNDS = 6
BURST = 2500  # as in rc.c


class ShortSoak(FabricTest):
    def test_no_wrong_byte_no_hang_and_no_growth(self) -> None:
        soak = Soak(self.fabric, seed=1)
        for _ in range(ROUNDS):
            soak.run_round()
        soak.check()
        kinds = {"kill", "stop", "drop", "crash", "switch crash", "degrade"}
        kinds |= {"cable add", "cable restore", "host add", "host remove"}
        self.assertEqual(kinds - set(soak.storm.counts), set())


class Detectors(FabricTest):
    def overwrite(self, name: str, content: bytes) -> None:
        with (self.fabric.folder / name).open("r+b") as file:
            file.write(content)

    def assert_wrong_byte(self, workload: str, text: str) -> None:
        """The host n2 comes to disagree with the others about what should be sent."""
        soak = Soak(self.fabric, 1, (workload,))
        self.overwrite("n2.pattern", bytes(PATTERN_SIZE))
        with self.assertRaisesRegex(Failure, rf"(?s)^wrong byte: .*{text}: byte"):
            wait_until(soak.crew.check, "a complaint")

    def test_a_wrong_byte_by_rc(self) -> None:
        self.assert_wrong_byte("rc", "a (Send|Write)")

    def test_a_wrong_byte_by_ud(self) -> None:
        self.assert_wrong_byte("ud", "a datagram")

    def test_a_wrong_byte_in_a_stream(self) -> None:
        self.assert_wrong_byte("sdp", "a stream")

    def test_a_lost_write(self) -> None:
        soak = Soak(self.fabric, 1, ("srp",))
        soak.crew.hurry(soak.crew.workers)

        def lose_writes() -> None:
            self.overwrite("n2.disk", bytes(DISK_PART_SIZE))
            soak.crew.check()

        with self.assertRaisesRegex(Failure, "^wrong byte: n1-srp-client-of-n2"):
            wait_until(lose_writes, "a complaint")

    def test_rules_that_strike_nothing(self) -> None:
        storm = Soak(self.fabric, 1, ("sdp",)).storm
        with self.assertRaisesRegex(Failure, "^no fault"):
            storm.check()

    def test_regions_that_are_never_mapped(self) -> None:
        self.fabric.env["SOFTBAND_MAPPED_REGIONS"] = "off"
        soak = Soak(self.fabric, 1, ("rc",))
        clients = soak.crew.clients
        wait_until(lambda: any(each.counts()[0] > BURST for each in clients), "a burst")
        with self.assertRaisesRegex(Failure, "^not reached: no bursts that mapped"):
            soak.check_feats()

    def test_a_hang(self) -> None:
        soak = Soak(self.fabric, 1, ("sdp",))
        server = soak.crew.workers[0].process
        assert server
        server.stop()
        with self.assertRaisesRegex(Failure, "^hang: .*n1-sdp-client-of-n2"):
            soak.await_progress(patience=0.3)

    def test_growth(self) -> None:
        """Each silent caller costs the server a descriptor, a thread and shared memory."""
        soak = Soak(self.fabric, 1, ("sdp",))
        soak.gauges.read()
        call = f"socket.socket(); s.connect(('n2', {soak.crew.workers[0].number}))"
        script = f"import signal, socket\nheld = []\nfor _ in range(300): s = {call}; held += [s]"
        script += "\nprint('connected', flush=True); signal.pause()"
        self.fabric.start("softband", "run", "--sdp", "python3", "-c", script).wait_output("^conn")
        for number in range(64):
            self.fabric.write(self.fabric.softband_dir / f"default/litter{number}", bytes(65536))
        soak.gauges.read()
        with self.assertRaises(Failure) as caught:
            soak.gauges.check()
        grown = [("n2-sdp-server", unit) for unit in ("descriptors", "mappings", "KiB")]
        grown += [("segment", "KiB"), ("qps", "objects"), ("folder", "files"), ("folder", "KiB")]
        grown += [("SDP sockets", "objects")]
        for name, unit in grown:
            self.assertRegex(str(caught.exception), rf"{name} from \d+ to \d+ {unit}")
