"""SDP connections that change hands, that are used without libc, or whose programs end."""

import os
import re
import signal
import unittest
from pathlib import Path

from harness import FabricTest, Process, require, wait_until
from rig import Word, staged_build
from subnets import start_opensm
from test_other_users import OTHER, TwoUsers
from test_sdp import ECHO_CLIENT, ECHO_SERVER, SdpTest

DATA = os.urandom(3 << 20)

# A pool that is started by exec, and is sent each connection in a message.
SPAWNING_SERVER = """
import multiprocessing, socket, sys

def echo(connection):
    while data := connection.recv(99999):
        connection.sendall(data)
    connection.close()

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        listener = socket.create_server(("", int(sys.argv[1])))
        while True:
            with listener.accept()[0] as connection:
                pool.apply(echo, (connection,))
"""

# It has a connection and a listener when it becomes another user.
DEMOTED_SERVER = """
import os, socket, sys
listener = socket.create_server(("", int(sys.argv[1])))
connection = listener.accept()[0]
os.setuid(int(sys.argv[2]))
while True:
    while data := connection.recv(99999):
        connection.sendall(data)
    connection.close()
    connection = listener.accept()[0]
"""

# Its socket is descriptor 0, and so is relayed.
PROBING_CLIENT = """
import encodings.idna, os, socket, sys
os.close(0)
client = socket.socket()
client.settimeout(float(sys.argv[2]))
try:
    client.connect(("127.11.0.2", int(sys.argv[1])))
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    print("connected", flush=True)
    print(client.recv(1))
except OSError as error:
    print(type(error).__name__)
"""

# Its clients finish sending before it accepts, and are more than its backlog.
FULL_LISTENER = """
import ctypes, socket
listener = socket.create_server(("n1", 0), backlog=1)
ctypes.CDLL(None).fdopen(listener.fileno(), b"r")
clients = [socket.create_connection(listener.getsockname()) for _ in range(4)]
for client in clients:
    client.shutdown(socket.SHUT_WR)
for _ in clients:
    listener.accept()[0].sendall(b"x")
assert all(client.recv(1) == b"x" for client in clients)
"""

# It has neither the preload nor the lease, and reads only after the last member has gone.
LATE_READER = """
import os, socket, time
os.closerange(3, 9999)
reader = socket.socket(fileno=0)
reader.shutdown(socket.SHUT_WR)
time.sleep(1.5)
print("read", sum(map(len, iter(lambda: reader.recv(99999), b""))), flush=True)
"""

LEAVING_WRITER = """
import socket, subprocess, sys
listener = socket.create_server(("n1", 0))
writer, sent = socket.create_connection(listener.getsockname(), 0.2), 0
subprocess.Popen([sys.executable, "-c", sys.argv[1]], stdin=listener.accept()[0], env={})
try:
    while True:
        sent += writer.send(bytes(99999))
except TimeoutError:
    print("sent", sent)
"""

# The client waits in the kernel, and the server speaks when it is told to.
PROMPTED_SERVER = """
import signal, socket, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
listener = socket.create_server(("", int(sys.argv[1])))
print("listening", flush=True)
connection = listener.accept()[0]
signal.sigwait([signal.SIGUSR1])
connection.sendall(b"reply")
print("sent", flush=True)
print(connection.recv(99), flush=True)
"""

PROMPTED_CLIENT = """
import signal, socket, sys
client = socket.create_connection(("n2", int(sys.argv[1])))
signal.signal(signal.SIGUSR1, lambda *_: (client.sendall(b"request"), print("sent", flush=True)))
print("connected", flush=True)
print(client.recv(99), flush=True)
"""

FORKING_CLIENT = """
import os, signal, socket, sys
client = socket.socket()
client.setblocking(False)
client.connect_ex(("n2", int(sys.argv[1])))
if os.fork():
    print("forked", flush=True)
    signal.raise_signal(signal.SIGSTOP)
client.setblocking(True)
client.sendall(b"x")
print(client.recv(1), flush=True)
"""


class Programs(SdpTest):
    def check_cases(self, program: str, connections: int, **env: str) -> None:
        self.assertIn("ok ", self.fabric.execute(program).stdout)
        self.call(program, env={"SDP_PASSING": "1", **env})
        self.assertGreaterEqual(self.established(), 2 * connections)
        self.assert_all_freed()
        self.assertNotIn("SDP", self.fabric.why_text())

    def test_connections_go_where_descriptors_do(self) -> None:
        self.check_cases("sdp_passing", 34)

    def test_a_killed_or_stopped_process_holds_up_nobody(self) -> None:
        self.check_cases("sdp_sharing", 60)

    def test_inline_system_calls(self) -> None:
        self.check_cases("sdp_inline", 2)

    def test_a_lone_inline_read(self) -> None:
        self.check_cases("sdp_inline_read", 1)

    def test_a_stopped_sender_s_bytes_meet_the_packet_faults(self) -> None:
        for rule in ["drop", "--rate", "5%"], ["delay=1ms"]:
            self.fabric.softband("fault", *rule)
            self.call("sdp_sharing", "a_sender_is_stopped")
            self.assertGreater(self.fabric.struck()[0], 0)
            self.fabric.softband("fault", "clear")

    def test_a_stopped_sender_s_bytes_wait_while_all_are_dropped(self) -> None:
        server = self.serve("python3", "-c", PROMPTED_SERVER, self.port)
        client = self.start("n1", "python3", "-c", PROMPTED_CLIENT, self.port)
        client.wait_output("connected")
        self.fabric.softband("fault", "drop", "--match", "send")
        os.kill(server.pid, signal.SIGUSR1)
        server.wait_output("sent")
        server.stop()
        (dropped,) = self.fabric.struck()
        wait_until(lambda: self.fabric.struck()[0] > dropped + 2, "the supervisor's tries")
        self.assertNotIn("reply", client.stdout)
        self.fabric.softband("fault", "clear")
        client.wait_output("b'reply'")

    def test_a_fork_amid_the_search_for_a_path(self) -> None:
        require("opensm")
        opensm = start_opensm(self.fabric, "n3")
        self.serve("socket_load", "echo", self.port)
        opensm.stop()
        client = self.start("n1", "python3", "-c", FORKING_CLIENT, self.port)
        client.wait_output("forked")
        self.assertEqual(self.fabric.status("n1")["cm"]["reqs_sent"], 0)
        os.kill(opensm.pid, signal.SIGCONT)
        client.wait_output("b'x'")
        self.assertEqual(self.established(), 1)

    def test_a_stopped_peer_that_cannot_be_reached_directly(self) -> None:
        cases = ["a_zero_copy_reader_is_stopped", "a_zero_copy_writer_is_stopped"]
        self.call("sdp_sharing", *cases, env={"SOFTBAND_CROSS_MEMORY": "off"})
        self.assert_all_freed()

    def test_a_veto_after_the_fork_is_still_settled(self) -> None:
        self.fabric.set("n2", "tavor_quirk=on")
        server = self.serve("socket_load", "echo", self.port)
        server.stop()
        client = self.start("n1", "python3", "-c", FORKING_CLIENT, self.port)
        client.wait_output("forked")
        os.kill(server.pid, signal.SIGCONT)
        client.wait_output("b'x'")
        self.assertEqual([self.fabric.status("n1")["cm"][key] for key in ("retries", "established")], [1, 1])

    def test_io_uring(self) -> None:
        self.check_cases("sdp_uring", 3)

    def test_in_a_network_namespace(self) -> None:
        cases = ["over_exec_without_environment", "on_standard_io", "a_listener_without_environment"]
        self.fabric.softband("run", "--sdp", "--ipoib", "sdp_passing", *cases)
        self.assertEqual(self.established(), 8)

    def check_endings(self, rounds: int) -> None:
        self.start("n1", "sdp_endings", rounds, env={"ALWAYS_USE_SDP": "1"}).finish(timeout=120)
        self.assert_all_freed()

    def test_no_ending_loses_a_byte(self) -> None:
        self.fabric.execute("sdp_endings", 100)
        self.check_endings(400)

    def test_nor_on_a_crowded_machine_with_a_slow_fabric(self) -> None:
        for _ in range(2 * len(os.sched_getaffinity(0))):
            self.fabric.start("sh", "-c", "while :; do :; done")
        self.fabric.softband("fault", "delay=1ms")
        self.check_endings(60)


class Servers(SdpTest):
    def check_echo(self) -> None:
        require("socat")
        sent = self.fabric.write("sent", DATA)
        for _ in range(2):
            self.call("socat", "-t", 20, f"OPEN:{sent}!!CREATE:echoed", f"TCP:n2:{self.port}")
            self.assertTrue((self.fabric.folder / "echoed").read_bytes() == DATA)
        self.assertEqual(self.established(), 2)

    def test_socat_that_becomes_cat(self) -> None:
        self.serve("socat", f"TCP-LISTEN:{self.port},fork", "EXEC:cat,nofork")
        self.check_echo()

    def test_a_spawned_pool(self) -> None:
        self.serve("python3", self.fabric.write("server.py", SPAWNING_SERVER), self.port)
        self.check_echo()

    def test_bash_and_status(self) -> None:
        # Our SRP library has inline system calls, but none on sockets.
        server = f"LD_PRELOAD=$LD_PRELOAD:{staged_build()}/libsoftband-srp.so exec socket_load echo {self.port}"
        self.serve("sh", "-c", server)
        script = f"exec 3<>/dev/tcp/n2/{self.port}; echo -n x >&3; head -c 1 <&3; sleep 99"
        self.start("n1", "bash", "-c", script).wait_output("x")
        routes = {entry["host"]: entry["route"] for entry in self.sockets("established")}
        self.assertEqual(routes, {"n1": "relayed", "n2": "direct"})


class Relays(SdpTest):
    def start_client(self, timeout: int) -> Process:
        return self.start("n1", "python3", "-c", PROBING_CLIENT, self.port, timeout)

    def connected_client(self) -> Process:
        self.serve("socket_load", "keep", self.port)
        client = self.start_client(25)
        client.wait_output("connected")
        return client

    def test_a_connect_succeeds_only_once_sdp_has(self) -> None:
        self.serve("socket_load", "keep", self.port)
        self.fabric.softband("fault", "drop", "--rate", 1)
        patient = self.start_client(25)
        self.assertEqual(self.start_client(1).finish().stdout, "TimeoutError\n")
        self.fabric.softband("fault", "clear")
        patient.wait_output("connected")

    def test_keepalive_finds_a_pulled_cable(self) -> None:
        client = self.connected_client()
        self.fabric.softband("fault", "port-down", "n2")
        client.wait_output("ConnectionResetError")

    def test_the_end_of_the_fabric_is_a_reset(self) -> None:
        client = self.connected_client()
        os.kill(self.fabric.supervisor_pid(), signal.SIGKILL)
        client.wait_output("ConnectionResetError")

    def test_a_full_listener(self) -> None:
        self.call("python3", "-c", FULL_LISTENER)
        self.assertEqual(self.established(), 8)


class AutomaticFabric(FabricTest):
    def test_it_lasts_while_a_relay_has_bytes(self) -> None:
        run = self.fabric.softband("run", "--sdp", "--", "python3", "-c", LEAVING_WRITER, LATE_READER)
        read = wait_until(lambda: re.findall(r"read (\d+)", run.stdout), "the reader")
        self.assertIn(f"sent {read[0]}\n", run.stdout)


class AnotherUser(TwoUsers):
    def test_its_connection_and_its_listener_go_on(self) -> None:
        require("socat")
        server, sent = self.fabric.write("server.py", DEMOTED_SERVER), self.fabric.write("sent", DATA)
        run = self.play(
            f"""ip link set lo up; softband up >/dev/null
            softband run --sdp --host n2 -- python3 {server} 7001 {OTHER} &
            softband wait n2:7001
            for round in 1 2 3; do
                softband run --sdp -- socat -t 20 - TCP:n2:7001 <{sent} | cmp - {sent}
            done
            softband status"""
        )
        self.assertRegex(run.stdout, r"n2 +listening .* relayed")
        self.assertIn("reqs_received 3, established 6", run.stdout)

    def test_its_new_connections_reach_no_other_host(self) -> None:
        server = self.fabric.write("server.py", ECHO_SERVER)
        start = f"import encodings.idna, os, socket; os.setuid({OTHER})"
        client = self.fabric.write("client.py", start + ECHO_CLIENT)
        run = self.play(
            f"""ip link set lo up; softband up >/dev/null
            softband run --sdp --host n2 -- python3 {server} 0.0.0.0 7001 >/dev/null &
            softband wait n2:7001
            for host in n2 n3; do softband run --sdp -- python3 {client} $host 7001; done"""
        )
        self.assertEqual(run.stdout, "127.0.0.1\nConnection refused\n")


class Fallback(SdpTest):
    def start_server(self, *run: Word) -> None:
        words = ["run", *run, "--host", "n2", "--", "python3", "-c", ECHO_SERVER, "0.0.0.0"]
        self.fabric.start("softband", *words, self.port).wait_output("listening")

    def echo(self, host: str) -> str:
        return self.call("python3", "-c", ECHO_CLIENT, host, self.port).stdout.strip()

    def check_only_n2_answers(self) -> None:
        self.fabric.wait_listener("n2", self.port)
        self.fabric.start("softband", "wait", f"n3:{self.port}", "--timeout", 0).finish(1)
        self.assertEqual(self.echo("n3"), "Connection refused")
        self.assertEqual(self.echo("n2"), "127.0.0.1")
        self.fabric.softband("fault", "port-down", "n2")
        self.assertEqual(self.echo("n2"), "No route to host")

    def test_it_reaches_no_other_host_and_needs_the_cable(self) -> None:
        self.start_server("--sdp")
        self.check_only_n2_answers()

    def test_a_connection_stalls_while_the_cable_is_out(self) -> None:
        server = self.fabric.start_on("n2", "python3", "-c", PROMPTED_SERVER, self.port)
        server.wait_output("listening")
        client = self.start("n1", "python3", "-c", PROMPTED_CLIENT, self.port)
        client.wait_output("connected")
        self.fabric.softband("fault", "port-down", "n2")
        for end in client, server:
            os.kill(end.pid, signal.SIGUSR1)
            end.wait_output("sent")

        def resent() -> list[str]:
            rows = [row.split() for row in Path("/proc/net/tcp").read_text().splitlines()[1:]]
            return [row[0] for row in rows if f":{self.port:04X}" in row[1] + row[2] and int(row[6], 16)]

        wait_until(lambda: len(resent()) == 2, "both ends to retransmit")
        self.assertNotIn("b'", client.stdout + server.stdout)
        self.fabric.softband("fault", "port-up", "n2")
        client.wait_output("b'reply'")
        server.wait_output("b'request'")

    def test_the_same_with_a_server_that_has_only_tcp(self) -> None:
        self.start_server()
        self.check_only_n2_answers()


if __name__ == "__main__":
    unittest.main()
