"""`up --roce`: between two network namespaces, and against Linux's Soft-RoCE."""

import re
import signal
import subprocess
from pathlib import Path

from harness import TIMEOUT, FabricTest, Process, lacking, require, wait_until
from linux import Lab, lab
from network import Machine, Network, wait_bound
from rig import Word
from test_stopped import MRA

RPING = ("rping", "-S", 10000, "-C", 2, "-V")
# Soft-RoCE drops a packet with a bad ICRC without a word or a count, so we trace the check.
TRACING = "/sys/kernel/tracing"
WATCH_ICRCS = (
    f"set -e; [ -e {TRACING}/trace ] || mount -t tracefs tracefs {TRACING}; cd {TRACING}; "
    "[ -e events/kprobes/icrc ] || echo 'r:icrc rxe_icrc_check result=$retval:s32' >>kprobe_events; "
    "echo >trace; cd events/kprobes/icrc; echo 'result != 0' >filter; echo 1 >enable"
)

# FROM TO GID GUID QPN: sends a REQ for a service that nobody has, and prints the REJ's reason.
ASK_TO_CONNECT = """
import socket, struct, sys, zlib
source, target, gid = map(socket.inet_aton, sys.argv[1:4])
guid, qpn = map(int, sys.argv[4:])
mapped, ones = bytes(10) + bytes([255, 255]), bytes([255] * 8)
req = struct.pack(">I4xQQ8xI12xHBx4s", 1, 0x1060009, guid, qpn << 8, 0xFFFF, 0x30, ones)
mad = struct.pack(">I12xH6x", 0x01070203, 0x10) + req + mapped + gid + mapped + target
packet = struct.pack(">IIIII", 0x6400FFFF, 1, 0, 0x80010000, 1) + mad.ljust(256, bytes(1))
ip = struct.pack(">HHIBBH", 0x45FF, 32 + len(packet), 0x4000, 255, 17, 0xFFFF) + source + target
udp = struct.pack(">4H", 4791, 4791, 12 + len(packet), 0xFFFF)
icrc = zlib.crc32(ones + ip + udp + packet[:4] + ones[:1] + packet[5:])
with socket.socket(type=socket.SOCK_DGRAM) as port:
    port.bind((sys.argv[1], 4791))
    port.sendto(packet + struct.pack("<I", icrc), (sys.argv[2], 4791))
    print(struct.unpack_from(">H", port.recv(999), 54)[0])
"""


class Command(FabricTest):
    def test_a_buffer_size_that_is_none(self) -> None:
        words = ("softband", "up", "--roce", "127.0.0.2")
        run = self.fabric.start(*words, env={"SOFTBAND_ROCE_BUFFER": "big"}).finish(1)
        self.assertIn("takes a size from 64K to 512M", run.stderr)

    def test_mistakes(self) -> None:
        cases: list[tuple[list[Word], int, str]] = [
            (["--roce", "eth0"], 1, "'eth0' is not an IPv4 or IPv6 address"),
            (["--roce", "0.0.0.0"], 1, "not an address of this machine"),
            (["--roce", "127.0.0.2", "file"], 2, "takes no topology"),
            (["--link", "ethernet", "--sm", "none"], 2, "RoCE has no subnet manager"),
            (["--link", "wifi"], 2, "--link takes infiniband or ethernet"),
        ]
        for words, status, message in cases:
            with self.subTest(message):
                self.assertIn(message, self.fabric.softband("up", *words, status=status).stderr)


class NetworkTest(FabricTest):
    def setUp(self) -> None:
        require("ip", "unshare", "nsenter", "setpriv", "rping")
        try:
            self.network = Network(self.fabric, mtu=9000)
        except OSError:
            lacking("network namespaces")
        self.addCleanup(self.network.close)
        self.a, self.b = self.network.machines

    def both_up(self) -> None:
        self.a.up()
        self.b.up()

    def rping(self, address: str = "192.0.2.2", *server_words: Word) -> None:
        server = self.b.start_on(*RPING, "-s", *server_words)
        self.b.wait_listener(7174)
        self.a.run_on(*RPING, "-c", "-a", address)
        server.finish()

    def captured_rping(self, *fields: str, where: str) -> list[tuple[str, ...]]:
        require("tshark")
        self.a.softband("capture", "start", "a.pcap")
        self.rping()
        self.a.softband("capture", "stop")
        return self.fabric.tshark(self.fabric.folder / "a.pcap", *fields, where=where)


class ThePort(NetworkTest):
    def test_it_binds_that_address_only_and_lets_go(self) -> None:
        self.a.up()
        program = self.a.start_on(*RPING, "-s")
        self.a.wait_listener(7174)
        bound = {line.split()[3].split(":")[0] for line in self.a.admin("ss -Hlun").splitlines()}
        self.assertEqual(bound, {"192.0.2.1"})
        second = self.a.start("softband", "up", "--roce", "192.0.2.1", env={"SOFTBAND_FABRIC": "x"})
        self.assertIn("another fabric has it", second.finish(1).stderr)

        self.a.softband("down")

        wait_until(lambda: not self.a.admin("ss -Hlun"), f"{program.argv} to close its sockets")
        self.a.up()

    def test_it_follows_the_interface(self) -> None:
        def port() -> tuple[str, int]:
            shown = self.a.status()["devices"][0]["ports"][0]
            return shown["state"], shown["mtu"]

        self.a.up()
        self.assertEqual(self.a.sysfs("link_layer"), "Ethernet")
        self.assertEqual(self.a.sysfs("gids/1"), "0000:0000:0000:0000:0000:ffff:c000:0201")
        self.assertEqual(self.a.sysfs("gid_attrs/ndevs/1"), "eth0")
        self.assertEqual(port(), ("ACTIVE", 4096))
        for change, expected in [
            ("mtu 1500", ("ACTIVE", 1024)),
            ("down", ("DOWN", 1024)),
            ("mtu 2200 up", ("ACTIVE", 2048)),
        ]:
            self.a.admin(f"ip link set eth0 {change}")
            wait_until(lambda: port() == expected, f"the port to be {expected}")
        self.assertIn("because eth0 is down", self.a.why())

    def test_programs_on_one_machine_stay_on_shared_memory(self) -> None:
        self.b.up()
        server = self.b.start_on(*RPING, "-s")
        self.b.wait_listener(7174)
        self.b.run_on(*RPING, "-c", "-a", self.b.address)
        server.finish()
        self.assertEqual(self.b.udp_counter("OutDatagrams"), 0)

    def test_data_reaches_each_program_without_the_supervisor(self) -> None:
        require("ibv_rc_pingpong")
        self.b.up()
        supervisor = Path(f"/proc/{self.fabric.supervisor_pid()}/status")
        self.a.up()
        commands = [("ibv_rc_pingpong", "-g", 3, "-e", "-c", "-p", port) for port in (1111, 2222)]
        servers = [self.b.start_on(*command) for command in commands]
        for server, command in zip(servers, commands):
            wait_bound(server, command[-1])
        clients = [self.a.start_on(*command, self.b.address) for command in commands]
        for process in clients + servers:
            process.finish()
        wakings = re.findall(r"^voluntary_ctxt_switches:\s+(\d+)", supervisor.read_text(), re.M)
        self.assertLess(int(wakings[0]), 200)

    def test_programs_beyond_the_last_socket_go_through_the_supervisor(self) -> None:
        self.both_up()
        self.b.start_on("sh", "-c", "for p in $(seq 9001 9127); do rping -s -p $p & done; wait")
        wait_until(lambda: len(self.b.admin("ss -Hlun sport 4791").splitlines()) == 128, "all sockets")
        self.rping()

    def test_ipv6(self) -> None:
        for near, far in (("2001:db8::1", "2001:db8::2"), ("fe80::1%eth0", "fe80::2%eth0")):
            with self.subTest(far):
                self.a.up(near)
                self.b.up(far)
                self.rping(far, "-a", "::")
                self.a.softband("down")
                self.b.softband("down")

    def test_why_explains_a_peer_that_cannot_be_reached(self) -> None:
        self.a.up()
        for address, words in [
            ("198.51.100.1", "could not reach 198.51.100.1 from 192.0.2.1: Network is unreachable"),
            ("2001:db8::2", "reaches only single hosts of that family"),
        ]:
            self.a.run_on(*RPING, "-c", "-a", address, status=255)
            self.assertIn(words, self.a.why())


class Mtus(NetworkTest):
    def requested_mtus(self) -> list[str]:
        rows = self.captured_rping("infiniband.cm.req.pppmtu", where="infiniband.cm.req")
        return [mtu for (mtu,) in rows]

    def test_a_client_on_9000_retries_at_1024_for_a_server_on_1500(self) -> None:
        self.b.admin("ip link set eth0 mtu 1500")
        self.both_up()
        self.assertEqual(self.requested_mtus(), ["0x05", "0x03"])

    def test_both_ends_heed_their_routes(self) -> None:
        self.a.admin("ip route add 192.0.2.2 dev eth0 mtu 3000")
        self.b.admin("ip route add 192.0.2.1 dev eth0 mtu 700")
        self.both_up()
        self.assertEqual(self.requested_mtus(), ["0x04", "0x02"])


class Transport(NetworkTest):
    def test_every_operation_with_and_without_offload(self) -> None:
        self.both_up()
        self.network.run_pair("roce_pair", "every-operation")
        trains = self.a.udp_counter("OutDatagrams")
        self.a.softband("set", "n1", "roce.offload=off")
        self.network.run_pair("roce_pair", "every-operation")
        self.assertGreater(self.a.udp_counter("OutDatagrams"), 4 * trains)

    def test_trains_that_the_kernel_has_cut_have_the_right_icrcs(self) -> None:
        self.a.admin("ip link set eth0 gso_max_segs 1")
        self.both_up()
        self.network.run_pair("roce_pair", "every-operation")
        self.assertGreater(self.b.udp_counter("InDatagrams"), 4 * self.a.udp_counter("OutDatagrams"))
        self.assertEqual(self.b.sysfs("counters/port_rcv_errors"), "0")

    def test_every_operation_survives_a_bad_network(self) -> None:
        self.both_up()
        for seed, fault in enumerate(("drop", "duplicate", "reorder")):
            self.a.softband("fault", fault, "--rate", "0.02", "--seed", seed)
        self.a.softband("fault", "corrupt", "--from", "n1", "--rate", "0.01")
        self.network.run_pair("roce_pair", "every-operation")
        self.assertEqual([count > 0 for count in self.a.struck()], [True] * 4)
        self.assertIn("dropped a packet from 192.0.2.1, because its ICRC is wrong", self.b.why())

    def test_a_program_that_stops_polling_still_acknowledges(self) -> None:
        self.both_up()
        self.network.run_pair("roce_pair", "walk-away")
        self.network.run_pair("roce_pair", "walk-away", "_exit")

    def test_so_does_one_that_is_killed(self) -> None:
        self.both_up()
        for _ in range(5):
            self.network.run_pair("roce_pair", "walk-away", "kill", status=-signal.SIGKILL)

    def test_one_that_is_stopped_takes_sends_writes_and_reads(self) -> None:
        self.both_up()
        self.network.run_pair("roce_pair", "to-stopped-server")

    def test_many_qps_do_not_overrun_a_receiver_that_has_stopped(self) -> None:
        require("ib_write_bw")
        self.both_up()
        command = ("ib_write_bw", "-F", "-q", 32, "-n", 400, "--noPeak", "-u", 20)
        server = self.b.start_on(*command)
        wait_bound(server, 18515)
        client = self.a.start_on(*command, self.b.address)
        client.wait_for(lambda: self.b.udp_counter("InDatagrams"), "the first packets")
        server.stop()
        taken = self.b.udp_counter("InDatagrams")
        self.a.status()
        server.signal(signal.SIGCONT)
        client.finish()
        self.assertGreater(self.b.udp_counter("InDatagrams"), taken, "it was stopped too late")
        self.assertEqual(self.b.udp_counter("RcvbufErrors"), 0)

    def test_many_qps_take_turns_in_the_socket_buffer_that_debian_allows(self) -> None:
        require("ib_write_bw", "ib_read_bw")
        for machine in (self.a, self.b):
            machine.admin("ip link set eth0 gso_max_segs 1")  # as on a wire
            machine.up(SOFTBAND_ROCE_BUFFER="212992")
        self.assertIn("rb425984", self.b.admin("ss -Hlunm sport 4791"))
        for program in ("ib_write_bw", "ib_read_bw"):
            command = (program, "-F", "-q", 256, "-n", 5, "--noPeak")
            server = self.b.start_on(*command)
            wait_bound(server, 18515)
            self.a.run_on(*command, self.b.address)
            server.finish()

    def test_a_dead_peer_does_not_hold_up_other_qps(self) -> None:
        for machine in (self.a, self.b):
            machine.up(SOFTBAND_ROCE_BUFFER="64K")
        self.network.run_pair("roce_pair", "beside-dead-peer")

    def test_xrc(self) -> None:
        require("ibv_xsrq_pingpong")
        self.both_up()
        command = ("ibv_xsrq_pingpong", "-g", 3, "-e", "-n", 20)
        server = self.b.start_on(*command)
        wait_bound(server, 18515)
        self.a.run_on(*command, self.b.address)
        server.finish()


class Sockets(NetworkTest):
    def test_sdp_delivers_what_a_program_wrote_before_it_ended(self) -> None:
        """The connection outlives the writer, and so the socket that its QP number names."""
        self.both_up()
        reader = (
            "import socket, sys; stream = socket.create_server(('', 7000)).accept()[0]; "
            "sys.stdin.read(); print(len(stream.makefile('rb').read()))"
        )
        writer = (
            "import socket; stream = socket.create_connection(('192.0.2.2', 7000)); "
            "stream.setblocking(False); total = 0\n"
            "try:\n while True: total += stream.send(bytes(1000))\n"
            "except BlockingIOError: print(total)"
        )
        sdp = ("softband", "run", "--sdp", "--", "python3", "-c")
        server = self.b.start(*sdp, reader, stdin=subprocess.PIPE)
        self.b.wait_listener(7000)
        client = self.a.start(*sdp, writer).finish()
        server.popen.communicate(timeout=TIMEOUT)
        self.assertEqual(server.stdout, client.stdout)
        self.assertGreater(self.b.udp_counter("InDatagrams"), 0)
        wait_until(lambda: not any(self.a.status()["connections"].values()), "the connection's end")


class Strangers(NetworkTest):
    def test_keys_and_first_psns_are_hard_to_guess(self) -> None:
        self.both_up()
        for run in self.network.run_pair("roce_pair", "print-keys"):
            keys = [int(line) for line in run.stdout.split()]
            steps = [after ^ before for before, after in zip(keys, keys[1:])]
            for bit in range(4, 32):
                self.assertTrue(70 < sum(step >> bit & 1 for step in steps) < 185, f"bit {bit}")
        fields = ("infiniband.cm.req.startpsn", "infiniband.cm.rep.startpsn")
        where = "infiniband.cm.req || infiniband.cm.rep"
        rows = self.captured_rping(*fields, where=where) + self.captured_rping(*fields, where=where)
        self.assertEqual(len(set(rows)), 4)

    def test_the_cm_believes_only_the_senders_address(self) -> None:
        def rejection(sender_gid: str, guid: int, qpn: int) -> int:
            words = (self.a.address, self.b.address, sender_gid, guid, qpn)
            return int(self.a.start("python3", "-c", ASK_TO_CONNECT, *words).finish().stdout)

        self.b.up()
        self.b.start_on("rping", "-s", "-P")
        self.b.wait_listener(7174)
        client = self.b.start_on("rping", "-c", "-a", self.b.address)
        client.wait_for(lambda: self.b.status()["connections"]["established"] == 2, "a connection")
        guid = self.b.run_on("cat", "/sys/class/infiniband/softband0/node_guid").stdout
        qpns = re.findall(r"lqpn (\d+) .*type RC", self.b.run_on("rdma", "res", "show", "qp").stdout)

        self.assertEqual(len(qpns), 2)
        for qpn in qpns:  # No such service; and not "stale", which would close the connection
            self.assertEqual(rejection(self.a.address, int(guid.replace(":", ""), 16), int(qpn)), 8)
        for other in (self.b.address, "192.0.2.3"):  # Invalid GID
            self.assertEqual(rejection(other, 1, 77), 12)
        self.assertEqual(self.b.status()["connections"]["established"], 2)

    def test_a_million_random_and_mutated_packets(self) -> None:
        def memory_after(word: str) -> int:
            noise.wait_output(f"^{word}", timeout=240)
            used = self.fabric.memory_used([noise.pid, supervisor])
            assert noise.popen.stdin
            noise.popen.stdin.write(b"\n")
            noise.popen.stdin.flush()
            return used

        self.b.admin("ip address add 192.0.2.66/32 dev lo")
        self.b.up()
        supervisor = self.fabric.supervisor_pid()
        noise = self.b.start_on("roce_noise", "192.0.2.66", 1_000_000, stdin=subprocess.PIPE)
        warm, done = memory_after("warm"), memory_after("done")
        noise.finish().popen.communicate()

        self.assertLess(done - warm, 1 << 20)
        reached = re.findall(r"\d+", noise.stdout.splitlines()[1])
        self.assertGreater(min(map(int, reached)), 1000, noise.stdout)
        counters = self.b.status()["devices"][0]["ports"][0]["counters"]
        self.assertGreater(counters["rcv_packets"] + counters["rcv_errors"], 950_000)
        self.a.up()
        self.rping()


class AgainstLinux(FabricTest):
    ordinary_user = False  # Machine gives up the capabilities instead

    def setUp(self) -> None:
        require("rping", "ucmatose", "udaddy", "ibv_rc_pingpong", "ib_send_bw", "setpriv")
        lab().reset()
        self.linux = lab().guests[0]
        self.ours = Machine(self.fabric, lab().enter, Lab.ADDRESS)
        self.ours.up()
        self.linux.run(WATCH_ICRCS)
        self.addCleanup(self.linux.run, f"echo 0 > {TRACING}/events/kprobes/icrc/enable")

    def icrc_errors(self) -> int:
        return int(self.linux.run(f"grep -c ' icrc: ' {TRACING}/trace", status=None))

    def serve(self, command: str, port: int) -> Process:
        server = self.ours.start_on(*command.split())
        if port == 18515:
            wait_bound(server, port)
        else:
            self.ours.wait_listener(port)
        return server

    def both_ways(self, server: str, client: str, port: int) -> None:
        """`client` is followed by the server's address."""
        with self.subTest(f"Linux runs {client}"):
            ours = self.serve(server, port)
            self.linux.run(f"{client} {self.ours.address}")
            ours.finish()
        with self.subTest(f"Linux serves {client}"):
            theirs = self.linux.start(server)
            (self.linux.wait_tcp if port == 18515 else self.linux.wait_listener)(port)
            self.ours.run_on(*client.split(), self.linux.address)
            theirs.finish()

    def reliable_programs(self) -> None:
        self.both_ways("rping -s -C 10 -S 5000 -V", "rping -c -C 10 -S 5000 -V -a", 7174)
        self.both_ways("ucmatose", "ucmatose -s", 7471)
        pingpong = "ibv_rc_pingpong -g 1 -e -c -n 20"
        self.both_ways(pingpong, pingpong, 18515)
        for verb in ("send", "write", "read"):
            bandwidth = f"ib_{verb}_bw -F -x 1 -n 20 -s 16384 -u 16"
            self.both_ways(bandwidth, bandwidth, 18515)

    def datagram_programs(self) -> None:
        self.both_ways("udaddy", "udaddy -s", 7174)
        pingpong = "ibv_ud_pingpong -g 1 -e -c -n 20 -s 1000"
        self.both_ways(pingpong, pingpong, 18515)

    def test_stock_programs(self) -> None:
        self.reliable_programs()
        self.datagram_programs()
        self.assertEqual(self.icrc_errors(), 0)
        self.assertEqual(self.ours.sysfs("counters/port_rcv_errors"), "0")

    def test_with_two_percent_loss(self) -> None:
        self.ours.softband("fault", "drop", "--rate", "0.02", "--seed", 1)
        self.reliable_programs()
        self.assertEqual(self.icrc_errors(), 0)
        self.assertIn("that a fault rule dropped", self.ours.why())

    def test_linux_does_notice_a_bad_icrc(self) -> None:
        self.ours.softband("fault", "corrupt", "--from", "n1", "--match", "send", "--count", 1)
        server = self.linux.start("rping -s -C 1")
        self.linux.wait_listener(7174)
        self.ours.run_on("rping", "-c", "-C", 1, "-a", self.linux.address)
        server.finish()
        self.assertEqual(self.icrc_errors(), 1)

    def test_a_linux_client_gets_an_mra_from_a_server_that_is_stopped(self) -> None:
        require("tshark")
        server = self.serve("rping -s -C 3 -V", 7174)
        server.stop()
        self.ours.softband("capture", "start", "a.pcap")
        client = self.linux.start(f"rping -c -C 3 -V -a {self.ours.address}")
        wait_until(lambda: self.ours.status()["cm"]["reqs_received"], "the REQ's repeat")
        self.ours.softband("capture", "stop")
        server.signal(signal.SIGCONT)
        client.finish()
        server.finish()
        self.assertTrue(self.fabric.tshark(self.fabric.folder / "a.pcap", "ip.src", where=MRA))

    def test_a_linux_client_on_9000_is_refused_at_once(self) -> None:
        self.linux.set_mtu(9000)
        self.serve("rping -s -S 10000", 7174)
        output = self.linux.run(f"rping -c -S 10000 -a {self.ours.address}", status=255)
        self.assertIn("RDMA_CM_EVENT_REJECTED, error 26", output)
        self.assertIn("asked for path MTU 4096, but the listener wants 1024", self.ours.why())
