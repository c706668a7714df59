"""`softband fault unplug` and `plug`, under programs and protocols that are running."""

import json
import signal

from harness import FabricTest, free_port, require, wait_until
from subnets import main_port, start_opensm

TWO_ADAPTERS = """Switch 8 "sw1"
[1] "n1 mlx5_0"[1]
[2] "n1 mlx5_1"[1]
Hca 1 "n1 mlx5_0"
Hca 1 "n1 mlx5_1"
"""


class UnplugTest(FabricTest):
    def fault(self, words: str) -> str:
        return self.fabric.softband("fault", *words.split()).stdout


class Programs(UnplugTest):
    def listen_again(self, *options: str) -> None:
        self.fabric.up(*options)
        self.fabric.run_on("n1", "hot_plug", self.fabric.status("n1")["address"])
        self.assertIn("unplugged since ibv_open_device", self.fabric.why_text())

    def test_a_server_listens_again(self) -> None:
        self.listen_again()

    def test_on_ethernet(self) -> None:
        self.listen_again("--link", "ethernet")

    def test_with_a_second_adapter(self) -> None:
        self.listen_again(str(self.fabric.write("two.net", TWO_ADAPTERS)))

    def test_the_device_leaves_every_list_and_returns(self) -> None:
        require("ibv_devices", "ibstat", "rdma", "ip")
        self.fabric.up(self.fabric.write("two.net", TWO_ADAPTERS))
        script = "ibv_devices; ibstat -l; rdma link; ip -br link; ls /sys/class/infiniband /dev/infiniband"
        names = ("mlx5_0", "uverbs0", "umad0", "ib0")

        def shown() -> list[int]:
            output = self.fabric.run_on("n1", "sh", "-c", script).stdout
            self.assertEqual(output.count("mlx5_1"), 4)
            return [output.count(name) for name in names]

        before = shown()
        self.assertNotIn(0, before)
        self.fault("unplug n1/mlx5_0")
        self.assertEqual(shown(), [0] * len(names))
        self.assertEqual([d["plugged"] for d in self.fabric.status("n1")["devices"]], [False, True])
        self.assertRegex(self.fabric.softband("status").stdout, "mlx5_0 .* UNPLUGGED")
        (listed,) = json.loads(self.fault("list --json"))["faults"]
        self.assertEqual(listed["text"], "unplug n1/mlx5_0")
        self.fault(f"remove {listed['id']}")
        self.assertEqual(shown(), before)

    def test_a_new_opensm_takes_the_port_of_one_that_lost_its_adapter(self) -> None:
        require("opensm")
        self.fabric.up("--sm", "none")
        start_opensm(self.fabric, "n1")
        self.fault("unplug n1")
        self.fault("plug n1")
        self.assertEqual(self.fabric.status()["subnet_managers"], [])
        start_opensm(self.fabric, "n1")
        self.assertEqual(main_port(self.fabric, "n1")["state"], "ACTIVE")

    def test_a_client_is_told_which_adapter_is_missing(self) -> None:
        require("rping")
        self.fabric.up()
        self.fault("unplug n2")
        self.fabric.run_on("n1", "rping", "-c", "-a", "n2", status=255)
        self.assertIn("because that adapter is unplugged", self.fabric.why_text())

    def test_the_qp_of_a_stopped_program_does_not_return_with_the_adapter(self) -> None:
        self.check_stopped_server()

    def test_nor_does_a_sender_wait_for_it_to_read_its_inbox(self) -> None:
        self.fabric.env["SOFTBAND_CROSS_MEMORY"] = "off"
        self.check_stopped_server()

    def check_stopped_server(self) -> None:
        require("ib_write_bw")
        self.fabric.up()
        words = ("ib_write_bw", "-u", 8, "--run_infinitely", "-D", 1, "-p", port := free_port())
        server = self.fabric.start_on("n2", *words)
        server.wait_tcp(port)
        client = self.fabric.start_on("n1", *words, "n2")
        counter = "/sys/class/infiniband/softband0/ports/1/hw_counters/rx_write_requests"
        wait_until(lambda: int(self.fabric.run_on("n2", "cat", counter).stdout), "traffic")
        client.stop()
        server.stop()
        self.fault("unplug n2")
        self.fault("plug n2")
        client.signal(signal.SIGCONT)
        self.assertIn("status 12", client.finish(None).output)  # IBV_WC_RETRY_EXC_ERR


class Protocols(UnplugTest):
    def setUp(self) -> None:
        self.fabric.up()

    def test_sdp_connections_are_reset_and_the_listener_stays(self) -> None:
        port = free_port()
        serve = f"""import socket
listener = socket.create_server(("", {port}))
while True:
    peer = listener.accept()[0]
    try:
        print("got", peer.recv(5), flush=True)
        peer.recv(5)
    except ConnectionResetError:
        print("reset", flush=True)"""
        send = f"import socket, sys; s = socket.create_connection(('n2', {port})); s.send(sys.argv[1].encode()); s.recv(1)"
        run = ("softband", "run", "--sdp", "--host")
        server = self.fabric.start(*run, "n2", "--", "python3", "-c", serve)
        self.fabric.wait_listener("n2", port)
        for word in "one", "two":
            self.fabric.start(*run, "n1", "--", "python3", "-c", send, word)
            server.wait_output(f"got b'{word}'")
            self.fault("unplug n2")
            server.wait_output(f"{word}'\nreset")
            self.fault("plug n2")

    def test_srp_logs_in_again(self) -> None:
        require("qemu-io")
        self.fabric.write("disk", bytes(1 << 20))
        self.fabric.start("softband", "srp", "serve", "--host", "n2", "disk").wait_output("^id_ext")
        bridge = self.fabric.start("softband", "srp", "nbd", "--socket", "nbd", "n2")
        bridge.wait_for((self.fabric.folder / "nbd").exists, "the socket")
        for byte, host in enumerate(("n1", "n2"), 1):
            self.fault(f"unplug {host}")
            write = f"write -P {byte} 0 4k"
            writer = self.fabric.start("qemu-io", "-f", "raw", "-c", write, "nbd+unix:///?socket=nbd")
            self.fault(f"plug {host}")
            writer.finish()
            self.assertEqual((self.fabric.folder / "disk").read_bytes()[:4096], bytes([byte]) * 4096)

    def test_ipoib_carries_on(self) -> None:
        require("ping")
        run = ("softband", "run", "--ipoib", "--host")
        for host in "n1", "n2":
            self.fabric.start(*run, host, "--", "sh", "-c", "echo up; exec sleep 600").wait_output("up")
        ping = (*run, "n1", "--", "ping", "-n", "-i", "0.2", "-c", 1)
        self.fabric.execute(*ping, "-w", 20, "n2")
        self.fault("unplug n2")
        self.fabric.execute(*ping, "-W", "0.2", "n2", status=1)
        self.fault("plug n2")
        self.fabric.execute(*ping, "-w", 20, "n2")
