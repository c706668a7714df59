"""`softband fault`, the mishaps of real fabrics, and what `softband why` makes of them."""

import os
import re
import signal
import subprocess

from harness import Fabric, FabricTest, Process, require

RPING_PORT = 7174


class FaultTest(FabricTest):
    def setUp(self) -> None:
        self.fabric.up()

    def fault(self, words: str) -> str:
        return self.fabric.softband("fault", *words.split()).stdout

    def assert_why(self, pattern: str) -> None:
        """One failure must say all of it."""
        texts = [failure["text"] for failure in self.fabric.why()["failures"]]
        self.assertTrue(any(re.search(pattern, text) for text in texts), f"{pattern!r} in {texts}")

    def rping(self, rounds: int = 3) -> None:
        require("rping")
        words = ("-V", "-C", rounds, "-S", 10000)
        server = self.fabric.start_on("n2", "rping", "-s", *words)
        self.fabric.wait_listener("n2", RPING_PORT)
        client = self.fabric.run_on("n1", "rping", "-c", "-a", "n2", "-v", *words)
        server.finish()
        self.assertEqual(client.stdout.count("ping data"), rounds)
        self.assertNotIn("mismatch", client.output)


class LostManagementMessages(FaultTest):
    def lose(self, kind: str) -> None:
        self.fault(f"drop --match {kind} --count 1")
        self.rping()
        self.assertEqual(self.fabric.struck(), [1])
        self.assert_why(f"fault rule dropped.*{kind}")

    def test_req(self) -> None:
        self.lose("cm.req")

    def test_rej(self) -> None:
        self.fabric.set("n2", "tavor_quirk=on")
        self.lose("cm.rej")

    def test_rep(self) -> None:
        self.lose("cm.rep")

    def test_rtu(self) -> None:
        self.lose("cm.rtu")

    def test_dreq(self) -> None:
        self.lose("cm.dreq")

    def test_drep(self) -> None:
        self.lose("cm.drep")


class BadCables(FaultTest):
    def survive(self, *actions: str) -> None:
        for action in actions:
            self.fault(f"{action} --rate 0.05")
        self.rping(rounds=15)
        self.fabric.run_pair("mishaps", "transfer", 100_000)
        self.assertEqual([count > 0 for count in self.fabric.struck()], [True] * len(actions))

    def test_drop(self) -> None:
        self.survive("drop")

    def test_duplicate(self) -> None:
        self.survive("duplicate")

    def test_reorder(self) -> None:
        self.survive("reorder")

    def test_corrupt(self) -> None:
        self.survive("corrupt")
        self.assert_why("bad ICRC")

    def test_all_at_once(self) -> None:
        self.survive("drop", "duplicate", "reorder", "corrupt", "delay=2ms")

    def test_everything_delayed(self) -> None:
        self.fault("delay=3ms")
        self.rping()
        hosts = [self.fabric.status(host)["devices"][0] for host in ("n1", "n2")]
        sent = sum(host["ports"][0]["counters"]["xmit_packets"] for host in hosts)
        (delayed,) = self.fabric.struck()
        self.assertGreater(sent, 3 * 10)
        self.assertGreaterEqual(delayed, sent)

    def test_a_rule_that_ends_in_mid_message(self) -> None:
        for action in ("drop", "reorder", "delay=5ms"):
            for kind in ("write", "read", "send"):
                with self.subTest(action=action, kind=kind):
                    self.fault("clear")
                    self.fault(f"{action} --match {kind} --after 5 --count 1")
                    self.fabric.run_pair("mishaps", "transfer", 20_000)
                    self.assertEqual(self.fabric.struck(), [1])

    def test_other_hosts_are_spared(self) -> None:
        self.fault("drop --from n3")
        self.fault("drop --from n1 --to n4")
        self.rping()
        self.assertEqual(self.fabric.struck(), [0, 0])


class Mishaps(FaultTest):
    def test_connect_before_listen(self) -> None:
        client = self.fabric.run_on("n1", "power_loss", "connect", "n2", 7000)
        self.assertIn("REJECTED 8", client.stdout)
        self.assert_why(r"n2.*7000|7000.*n2")

    def test_a_server_on_another_host_or_address(self) -> None:
        require("rping")
        self.fabric.start_on("n3", "rping", "-s", "-a", "0.0.0.0")
        self.fabric.wait_listener("n3", RPING_PORT)
        self.fabric.run_on("n1", "rping", "-c", "-a", "n2", status=255)
        self.assert_why("to n2 port 7174 .* a listener for it on n3")
        self.fabric.run_on("n1", "rping", "-c", "-a", "fd73:6f66:7462::3", status=255)
        self.assert_why("A listener on n3 has that port, .* address family")

    def test_different_path_mtus(self) -> None:
        self.fabric.run_pair("mishaps", "mtu-mismatch")
        self.assert_why(r"4096.*1024|1024.*4096")

    def test_a_narrow_port(self) -> None:
        self.fabric.set("n2", "port.mtu=1024")
        self.fabric.run_pair("mishaps", "narrow-port")
        self.assert_why(r"n1 QP 0x\w+ sent 4096-byte packets, but port 2 of sw1 carries 1024.*port.mtu on n2")

    def test_memlock(self) -> None:
        self.fabric.set("all", "memlock=1572864")
        self.fabric.run_pair("mishaps", "memlock")
        self.assert_why("memlock")

    def test_no_receive_posted(self) -> None:
        self.fabric.run_pair("mishaps", "rnr-exceeded")
        self.assert_why("receive")

    def test_seven_rnr_retries_mean_no_limit(self) -> None:
        self.fabric.run_pair("mishaps", "rnr-for-ever")
        self.assertEqual(self.fabric.why()["failures"], [])

    def test_a_long_wait_for_a_receive(self) -> None:
        client, _ = self.fabric.start_pair("mishaps", "waits-for-a-receive")
        (failure,) = client.wait_for(lambda: self.fabric.why()["failures"], "an explanation")
        self.assertRegex(failure["text"], r"n1 QP 0x\w+ has waited .* n2 QP 0x\w+ to post a receive")

    def test_a_delay_longer_than_the_retries(self) -> None:
        self.fault("delay=10s")
        self.fabric.run_pair("mishaps", "no-answer")
        self.assert_why("8 tries of 4.19 ms, while a fault rule delayed")

    def test_refused_posts(self) -> None:
        self.fabric.run_pair("mishaps", "refused-posts")
        self.assertEqual([failure["count"] for failure in self.fabric.why()["failures"]], [1] * 5)
        self.assert_why("ibv_post_send failed with EINVAL in mishaps on n1 QP .* state INIT")
        self.assert_why("num_sge is 8, but max_send_sge is 4")
        self.assert_why(r"2048 bytes inline, but max_inline_data is \d+")
        self.assert_why("ENOMEM .*max_send_wr is 64.* None of its requests is signalled")
        self.assert_why("ibv_post_recv failed with ENOMEM .*max_recv_wr is 64")


class PowerAndPorts(FaultTest):
    def listen(self) -> Process:
        server = self.fabric.start_on("n2", "power_loss", "listen", 7000)
        self.fabric.wait_listener("n2", 7000)
        return server

    def connect(self, outcome: str = "ESTABLISHED") -> Process:
        client = self.fabric.start_on("n1", "power_loss", "connect", "n2", 7000, stdin=subprocess.PIPE)
        assert client.popen.stdin
        self.addCleanup(client.popen.stdin.close)
        client.wait_output(outcome)
        return client

    def send_into_silence(self, client: Process) -> None:
        assert client.popen.stdin
        client.popen.stdin.close()
        client.finish()

    def test_the_peer_loses_power(self) -> None:
        server, client = self.listen(), self.connect()
        self.fault("crash n2")
        server.finish(-signal.SIGKILL)
        self.assertEqual(self.fault("list"), "crash n2\n")
        self.send_into_silence(client)
        self.assert_why("n1 QP.*n2 has lost power")

    def test_it_comes_back_and_reuses_its_qpn(self) -> None:
        server = self.listen()
        self.connect()
        server.wait_output("ESTABLISHED")
        self.fault("crash n1")
        self.assertNotIn("DISCONNECTED", server.stdout)
        self.connect("REJECTED 10").finish()
        server.wait_output("DISCONNECTED")
        self.connect()
        self.assert_why("(?i)stale")

    def test_a_crash_ends_the_programs_of_that_host_alone(self) -> None:
        other = Fabric()
        self.addCleanup(other.close)
        script = ("sh", "-c", "echo ready; sleep 600 & wait")
        victim = self.fabric.start_on("n2", *script)
        spared = [self.fabric.start_on("n1", *script), other.start_on("n2", *script)]
        for process in (victim, *spared):
            process.wait_output("ready")
        self.fault("crash n2")
        victim.finish(-signal.SIGKILL)
        self.assertEqual([process.returncode for process in spared], [None, None])

    def test_a_port_goes_down(self) -> None:
        self.listen()
        client = self.connect()
        self.fault("port-down sw1/2")
        self.assertEqual(self.fault("list"), "port-down sw1/2\n")
        self.send_into_silence(client)
        self.assert_why("n1 QP.*port 2 of sw1 is down.*port-up sw1/2")
        self.fault("port-up sw1/2")
        self.connect()

    def test_programs_see_the_port_state(self) -> None:
        require("ibv_devinfo")
        self.fault("port-down n2")
        self.assertIn("PORT_DOWN", self.fabric.run_on("n2", "ibv_devinfo").stdout)
        self.assertIn("PORT_ACTIVE", self.fabric.run_on("n1", "ibv_devinfo").stdout)
        self.fault("clear")
        self.assertIn("PORT_ACTIVE", self.fabric.run_on("n2", "ibv_devinfo").stdout)


class Rules(FaultTest):
    def test_a_chosen_send_status(self) -> None:
        self.fault("error=rem_access_err --host n1 --after 2 --count 1")
        self.fabric.run_pair("mishaps", "third-write-fails")
        self.assert_why("fault rule")

    def test_a_chosen_receive_status(self) -> None:
        self.fault("error=IBV_WC_LOC_LEN_ERR --host n2 --match recv")
        self.fabric.run_pair("mishaps", "receive-fails")
        self.assert_why("fault rule")

    def test_a_failing_verb(self) -> None:
        self.fault("verb=reg_mr --host n1 --after 1 --count 1")
        self.fabric.run_pair("mishaps", "second-registration-fails")
        self.assert_why("n1 called ibv_reg_mr")

    def test_list_gives_back_what_was_typed(self) -> None:
        rules = [
            "drop --from n1 --to n2 --match cm.rtu --after 3 --count 2",
            "delay=1500us --rate 0.25 --seed 9",
            "error=retry_exc_err --host n3 --match send",
            "verb=create_qp --host n4",
        ]
        for rule in rules:
            self.fault(rule)
        self.assertEqual([line.split("  #")[0] for line in self.fault("list").splitlines()], rules)
        self.fault("clear")
        self.assertEqual(self.fault("list"), "")
        self.fault("drop --rate 0.9999999999999999")
        self.assertEqual(self.fault("list").split("  #")[0], "drop")

    def test_wrong_rules_are_refused_with_the_reason(self) -> None:
        for words, status, reason in [
            ("", 2, "which fault"),
            ("explode", 2, "unknown fault 'explode'"),
            ("drop corrupt", 2, "one action"),
            ("drop=1", 2, "takes no value"),
            ("drop --match cm.foo", 2, "cm.req"),
            ("drop --match recv", 2, "error="),
            ("drop --rate 5", 2, "from 0 to 1"),
            ("drop --rate nan", 2, "from 0 to 1"),
            ("drop --count 0", 2, "from 1 up"),
            ("drop --after -1", 2, "whole number"),
            ("drop --seed 99999999999999999999", 2, "whole number"),
            ("drop --host n1", 2, "--from"),
            ("drop --to n1 --to n2", 2, "twice"),
            ("drop --from n9", 1, "n1"),
            ("delay", 2, "needs a time"),
            ("delay=5", 2, "unit"),
            ("delay=2h", 2, "at most"),
            ("error=success --host n1", 2, "rem_access_err"),
            ("error=rem_access_err", 2, "--host"),
            ("error=rem_access_err --host n1 --match ack", 2, "--match recv"),
            ("verb=poll_cq --host n1", 2, "reg_mr"),
            ("verb=reg_mr --from n1", 2, "--host"),
            ("port-down", 2, "HOST"),
            ("port-down sw2", 1, "sw1"),
            ("port-down n1/7", 1, "no port 7"),
            ("port-down sw1/x", 1, "port number"),
            ("crash sw1/1", 1, "only a whole host or switch"),
            ("list all", 2, "unexpected"),
        ]:
            with self.subTest(words):
                refusal = self.fabric.softband("fault", *words.split(), status=status)
                self.assertIn(reason, refusal.stderr.splitlines()[0])
        self.assertEqual(self.fault("list"), "")

    def test_the_table_is_bounded(self) -> None:
        self.fabric.execute("sh", "-ec", "for i in $(seq 64); do softband fault drop; done")
        self.assertIn("64", self.fabric.softband("fault", "drop", status=1).stderr)


class Why(FabricTest):
    def test_before_any_fabric(self) -> None:
        self.assertIn("Nothing has failed", self.fabric.why_text())
        self.assertEqual(self.fabric.why()["failures"], [])

    def test_one_failure_on_many_qps_is_one_line(self) -> None:
        self.fabric.up()
        self.fabric.softband("fault", "drop")
        for _ in range(6):
            self.fabric.run_pair("mishaps", "no-answer")
        kinds = [failure["kind"] for failure in self.fabric.why()["failures"]]
        self.assertEqual(kinds.count("retry_exc_err"), 6)
        self.assertEqual(self.fabric.why_text().count("(retry exceeded)"), 1)
        self.assertIn("Likewise 5 other QPs", self.fabric.why_text())

    def test_a_killed_supervisor(self) -> None:
        self.fabric.up()
        server = self.fabric.start_on("n2", "power_loss", "listen", 7000)
        self.fabric.wait_listener("n2", 7000)
        os.kill(self.fabric.supervisor_pid(), signal.SIGKILL)
        server.finish(None)
        self.assertIn("power_loss on n2 lost its device", self.fabric.why_text())

    def test_after_the_fabric_has_ended(self) -> None:
        self.fabric.up()
        for _ in range(3):
            self.fabric.run_on("n1", "power_loss", "connect", "n2", 7000)
        self.fabric.softband("down")
        self.assertIn("(3 times)", self.fabric.why_text())
        failure = self.fabric.why()["failures"][-1]
        self.assertEqual((failure["kind"], failure["count"]), ("rej_8", 3))
