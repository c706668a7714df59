"""Commands that name one adapter or port, on hosts with two rails."""

import json
import shlex
from typing import Any

from harness import FabricTest, free_port, require
from rig import Process

# On the first rail n3 is a switch away from n1 and n2.
TWO_RAILS = """
Switch 8 "left"
[1] "n1 mlx5_0"[1]
[2] "n2 mlx5_0"[1]
[8] "right"[8]
Switch 8 "right"
[1] "n3 mlx5_0"[1]
Switch 8 "other rail"
[1] "n1 mlx5_1"[1]
[2] "n2 mlx5_1"[1]
[3] "n3 mlx5_1"[1]
""" + "".join(f'Hca 1 "n{host} mlx5_{rail}"\n' for host in (1, 2, 3) for rail in (0, 1))


class Ports(FabricTest):
    def setUp(self) -> None:
        self.fabric.up(self.fabric.write("rails.net", TWO_RAILS))

    def port(self, name: str) -> Any:
        (device,) = self.fabric.status(name)["devices"]
        return device["ports"][0]

    def start_pingpong(self, rail: int, server: str = "n2", count: int = 5) -> tuple[Process, Process]:
        port = free_port()
        words = ("ibv_rc_pingpong", "-e", "-d", f"mlx5_{rail}", "-p", port, "-n", count, "-s", 64)
        listener = self.fabric.start_on(server, *words)
        self.fabric.wait_listener(server, port)
        return self.fabric.start_on("n1", *words, server), listener

    def pingpong(self, rail: int, server: str = "n2") -> None:
        for end in self.start_pingpong(rail, server):
            end.finish()

    def faults(self) -> Any:
        return json.loads(self.fabric.softband("fault", "list", "--json").stdout)["faults"]

    def test_one_port_goes_down(self) -> None:
        address = self.port("n1/mlx5_1")["address"]
        for name, down in (("n1/mlx5_1", 1), ("N1/MLX5_1/1", 1), (address, 1), ("other rail/1", 1), ("n1/1", 2)):
            self.fabric.softband("fault", "port-down", name)
            states = [self.port(f"n1/mlx5_{rail}")["state"] for rail in (1, 0)]
            self.assertEqual(states, ["DOWN"] * down + ["ACTIVE"] * (2 - down), name)
            self.fabric.softband("fault", "port-up", name)

    def test_a_rule_strikes_only_at_its_ports(self) -> None:
        address = self.port("n2/mlx5_1")["address"]
        rules = (
            ("--to", address), ("--from", "n1/mlx5_0"), ("--to", "n2"), ("--from", "left/8"), ("--to", "left/8"),
            ("--to", "right", "--from", "n1"), ("--to", "other rail/1"),
        )  # fmt: skip
        for rule in rules:
            self.fabric.softband("fault", "delay=1us", "--match", "send", *rule)
        self.pingpong(0)
        self.assertEqual(self.fabric.struck(), [0, 5, 5, 0, 0, 0, 0])
        self.pingpong(1)
        self.assertEqual(self.fabric.struck(), [5, 5, 10, 0, 0, 0, 5])
        self.pingpong(0, "n3")
        self.assertEqual(self.fabric.struck(), [5, 10, 10, 5, 5, 5, 5])
        faults = self.faults()
        self.assertEqual([faults[0]["to"], faults[3]["from"]], ["n2/mlx5_1/1", "left/8"])
        for fault in faults:
            self.fabric.softband("fault", *shlex.split(fault["text"]))
        self.assertEqual([fault["text"] for fault in self.faults()], [fault["text"] for fault in faults] * 2)

    def test_verbs_and_requests_fail_on_one_adapter(self) -> None:
        for rule, message in (("verb=reg_mr", "register MR"), ("error=general_err", "general error")):
            self.fabric.softband("fault", rule, "--host", "n1/mlx5_1")
            self.pingpong(0)
            client, server = self.start_pingpong(1)
            self.assertIn(message, client.finish(1).output)
            server.kill()
            self.fabric.softband("fault", "clear")

    def test_a_capture_has_only_its_ports(self) -> None:
        require("tshark")
        lid = {name: str(self.port(name)["lid"]) for name in ("n1/mlx5_0", "n1/mlx5_1", "n2/mlx5_1", "n3/mlx5_0")}
        for name, ends in (("n2/mlx5_1", ("n1/mlx5_1", "n2/mlx5_1")), ("left/8", ("n1/mlx5_0", "n3/mlx5_0"))):
            self.fabric.softband("capture", "start", "one.pcap", name)
            for rail, server in ((0, "n2"), (1, "n2"), (0, "n3"), (1, "n3")):
                self.pingpong(rail, server)
            self.fabric.run_on("n1", "smpquery", "-C", "mlx5_0", "-D", "nodedesc", "0,1,2")
            self.fabric.run_on("n1", "smpquery", "-C", "mlx5_0", "-D", "nodedesc", "0,1,8")
            self.fabric.capture_stop()
            rows = self.fabric.tshark(self.fabric.folder / "one.pcap", "infiniband.lrh.slid", "infiniband.bth.opcode")
            self.assertEqual(sorted(slid for slid, opcode in rows if opcode == "4"), sorted([lid[end] for end in ends] * 5))
            # smpquery asks for NodeInfo too.
            self.assertEqual(sum(opcode == "100" for _, opcode in rows), 4 if name == "left/8" else 0)

    def test_set_and_status(self) -> None:
        address = self.port("n1/mlx5_1")["address"]
        self.fabric.set(address, "port.mtu=1024")
        self.assertEqual([self.port(name)["mtu"] for name in ("n1/mlx5_0", address)], [4096, 1024])
        self.fabric.set(address, "cm.retry=off")
        self.assertEqual(self.fabric.status("n1")["settings"]["cm.retry"], "off")
        self.assertEqual([port["peer"]["description"] for port in self.fabric.status("left/8")["ports"]], ["right"])
        self.assertRegex(self.fabric.softband("status", "left").stdout, r"2 +ACTIVE .* n2 mlx5_0 port 1")

    def test_wait_and_queues(self) -> None:
        address = self.port("n2/mlx5_0")["address"]
        self.fabric.start_on("n2", "rping", "-s", "-a", address)
        for name in ("n2", "n2/mlx5_0", address):
            self.fabric.wait_listener(name, 7174)
        late = self.fabric.softband("wait", "n2/mlx5_1:7174", "--timeout", 0, status=1)
        self.assertIn("nothing listens on n2/mlx5_1:7174", late.stderr)

        def programs(name: str) -> list[tuple[str, int]]:
            report = json.loads(self.fabric.softband("queues", name, "--json").stdout)
            return [(program["name"], len(program["cqs"])) for program in report["programs"]]

        port = free_port()
        self.fabric.start_on("n2", "ibv_rc_pingpong", "-d", "mlx5_1", "-p", port)
        self.fabric.wait_listener("n2", port)
        self.assertEqual(programs("n2/mlx5_0"), [("rping", 0)])
        self.assertEqual(programs("n2/mlx5_1/1"), [("ibv_rc_pingpong", 1)])

    def test_a_refusal_says_what_was_named(self) -> None:
        for line, message in (
            ("queues left", "'left' is a switch, and only a host is accepted"),
            ("wait left/1:7174", "'left/1' is a switch's port"),
            ("fault verb=reg_mr --host left", "is a switch"),
            ("srp list --host left", "is a switch"),
            ("set n1 cm.redirect=left", "is a switch"),
            ("set n2 cm.redirect=n1/mlx5_1", "is an adapter, and only a whole host"),
            ("set n1/mlx5_1 cm.mtu=1024", "only port.mtu"),
            ("fault drop --to n1/mlx5_2", "n1 has no device 'mlx5_2'; it has mlx5_0, mlx5_1"),
            ("fault drop --to n1/mlx5_2/1", "n1 has no device 'mlx5_2'"),
            ("status n1/mlx5_0/2", "has no port 2; its ports are 1 to 1"),
            ("status left/0", "has no port 0"),
            ("status 127.11.0.1/1", "names one port already"),
            ("capture start x 127.11.9.9", "no port has that address"),
            ("fault port-down lfet/1", "did you mean left"),
        ):
            self.assertIn(message, self.fabric.softband(*line.split(), status=1).stderr)
        self.assertIn("is a switch", self.fabric.run_on("left", "true", status=125).stderr)
        self.assertEqual(self.faults(), [])
