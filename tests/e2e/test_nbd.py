"""The NBD server of `srp nbd`: with stock clients, and with one that misbehaves."""

import errno
import fcntl
import json
import os
import re
import signal
import socket
import struct
import termios
from pathlib import Path

import test_srp
from harness import Process, require
from test_srp import MIB, URI

READ, WRITE, DISCONNECT, CACHE, ZERO = 0, 1, 2, 5, 6


class Client:
    """It asks for its export in the oldest way, and gets simple replies."""

    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect(str(path))
        self.socket.sendall(struct.pack(">I8sII", 0, b"IHAVEOPT", 1, 0))

    def take(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and (more := self.socket.recv(size - len(data))):
            data += more
        return bytes(data)

    def take_size(self) -> int:
        magic, size, padding = struct.unpack(">16s2xQ2x124s", self.take(152))
        assert (magic, padding) == (b"NBDMAGICIHAVEOPT", bytes(124))
        return int(size)

    def send(self, command: int, offset: int, length: int, data: bytes = b"", times: int = 1) -> None:
        self.socket.sendall((struct.pack(">IIQQI", 0x25609513, command, 7, offset, length) + data) * times)

    def take_error(self) -> int:
        magic, error, cookie = struct.unpack(">IIQ", self.take(16))
        assert (magic, cookie) == (0x67446698, 7)
        return int(error)

    def is_heard(self) -> bool:
        return fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4)) == bytes(4)


def status(process: Process, key: str) -> str:
    (value,) = re.findall(rf"^{key}:\s+(\S+)", Path(f"/proc/{process.pid}/status").read_text(), re.M)
    return str(value)


def sockets(process: Process) -> int:
    """The server's ends of its connections bear its name, as does its listener."""
    return Path(f"/proc/{process.pid}/net/unix").read_text().count("/.softband-nbd-")


class Server(test_srp.SrpTest):
    def start(self, *words: str) -> None:
        self.fabric.up()
        self.target = self.serve()
        self.path = self.fabric.folder / "nbd"
        self.server = self.attach(*words, "n2", socket=str(self.path))

    def connect(self) -> Client:
        client = Client(self.path)
        self.addCleanup(client.socket.close)
        return client

    def greeted(self) -> Client:
        client = self.connect()
        self.assertEqual(client.take_size(), self.disk.stat().st_size)
        return client

    def wait_asleep(self) -> None:
        self.server.wait_for(lambda: status(self.server, "State") == "S", "the server to sleep")

    def test_what_stock_clients_are_told(self) -> None:
        require("nbdinfo")
        self.start()
        (export,) = json.loads(self.fabric.execute("nbdinfo", "--list", "--json", URI).stdout)["exports"]
        abilities = {key[4:] for key, value in export.items() if key.startswith("can_") and value}
        self.assertEqual(abilities, {"df", "flush", "fua", "multi_conn", "trim", "zero"})
        self.assertEqual((export["block_size_minimum"], export["block_size_maximum"]), (1, 64 * MIB))
        self.assertEqual(export["contexts"], ["base:allocation"])
        extents = self.fabric.execute("nbdinfo", "--map", "nbd+unix:///any?socket=nbd").stdout
        self.assertEqual(extents.split(), ["0", str(8 * MIB), "0", "data"])

    def test_two_clients_write_parts_of_the_same_blocks(self) -> None:
        self.start()
        shared = "--name=global --ioengine=nbd --rw=write:333 --bs=333 --iodepth=32 --number_ios=1000"
        jobs = "--name=a --buffer_pattern=0x61 --name=b --buffer_pattern=0x62 --offset=333"
        require("fio")
        self.fabric.execute("fio", "--thread", *shared.split(), f"--uri={URI}", *jobs.split())
        self.qemu_io("write -z 700001 2000", "write -z 710001 10", "discard 720001 100")

        expected = bytearray((b"a" * 333 + b"b" * 333) * 1000 + self.content[666000:])
        expected[700001:702001] = bytes(2000)
        expected[710001:710011] = bytes(10)
        self.assertTrue(self.disk.read_bytes() == expected)
        self.qemu_io("read -P 0x62 333 333", "read -P 0 700001 2000")

    def test_a_bad_request_gets_an_error_and_the_next_is_served(self) -> None:
        os.truncate(self.disk, 80 * MIB)
        self.start()
        client = self.greeted()
        for command, offset, length, error in (
            (READ, 0, 64 * MIB + 1, errno.EINVAL),
            (WRITE, 0, 64 * MIB + 1, errno.EINVAL),
            (READ, 2**64 - 1, 2, errno.EINVAL),
            (WRITE, 80 * MIB - 1, 2, errno.ENOSPC),
            (ZERO, 80 * MIB, 1, errno.ENOSPC),
            (CACHE, 0, 1, errno.EINVAL),
            (1 << 31 | READ, 0, 1, errno.EINVAL),
            (READ, 1, 8 * MIB - 1, 0),
        ):
            client.send(command, offset, length, bytes(length if command == WRITE else 0))
            self.assertEqual(client.take_error(), error)
        self.assertTrue(client.take(8 * MIB - 1) == self.content[1:])
        self.assertRegex(self.server.stderr, r"\A.*at most 64 MiB\n\Z")

    def test_clients_that_misbehave_harm_only_themselves(self) -> None:
        self.start()
        deaf, halting, babbling, dying, hasty = (self.greeted() for _ in range(5))
        deaf.send(READ, 0, MIB, times=1000)
        halting.send(WRITE, 0, MIB, b"only some of it")
        babbling.socket.sendall(b"GET / HTTP/1.1\r\nHost: nobody\r\n\r\n")
        self.assertEqual(babbling.take(1), b"")
        self.assertIn("wrong magic number", self.server.stderr)

        self.target.stop()
        dying.send(READ, 0, MIB, times=100)
        hasty.send(WRITE, 5, 4, b"last", times=200)
        hasty.send(WRITE, 9, 5, b"words")
        hasty.send(DISCONNECT, 0, 0)
        self.server.wait_for(dying.is_heard, "the requests to be read")
        for client in dying, hasty, halting:
            client.socket.close()
        self.wait_asleep()
        self.target.signal(signal.SIGCONT)

        self.server.wait_for(lambda: sockets(self.server) == 2, "all but one to be dropped")
        self.assert_reads(self.content[:5] + b"lastwords" + self.content[14:])
        self.assertLess(int(status(self.server, "VmHWM")), 100 << 10)
        self.wait_asleep()
        for _ in range(20):
            self.assertEqual(deaf.take_error(), 0)
            self.assertTrue(deaf.take(MIB)[14:] == self.content[14:MIB])
        self.detach(self.server)

    def test_a_dead_client_does_not_overwrite_its_successor(self) -> None:
        """Each has more requests than the server takes at once, so some stay in its socket."""
        self.start()
        self.target.stop()
        for mark in b"1", b"2":
            dead = self.greeted()
            dead.send(ZERO, MIB, 512, times=1000)
            dead.send(WRITE, 0, 1024, mark * 1024)
            dead.socket.close()
        successor = self.greeted()
        successor.send(WRITE, 0, 512, b"3" * 512)
        self.wait_asleep()
        self.assertEqual(sockets(self.server), 4)
        self.target.signal(signal.SIGCONT)
        self.assertEqual(successor.take_error(), 0)
        self.server.wait_for(lambda: sockets(self.server) == 2, "the dead to be dropped")
        self.assertEqual(self.disk.read_bytes()[:1024], b"3" * 512 + b"2" * 512)

    def test_the_socket_listens_as_soon_as_it_exists(self) -> None:
        require("strace")
        self.fabric.up()
        self.serve()
        self.path = self.fabric.folder / "nbd"
        slow = "strace -e trace=listen -e inject=listen:delay_enter=200ms".split()
        server = self.fabric.start(*slow, "softband", "srp", "nbd", "--socket", "nbd", "n2")
        server.wait_for(self.path.exists, "the socket")
        self.greeted()
        self.assertIn("DELAYED", server.stderr)
        self.assertEqual(list(self.fabric.folder.glob(".softband-nbd-*")), [])

    def test_a_client_waits_for_a_descriptor(self) -> None:
        self.start()
        first = self.greeted()
        self.fabric.execute("prlimit", f"--pid={self.server.pid}", "--nofile=3:")
        second = self.connect()
        first.send(ZERO, 0, 512)
        self.assertEqual(first.take_error(), 0)
        self.wait_asleep()
        self.assertFalse(second.is_heard())
        self.fabric.execute("prlimit", f"--pid={self.server.pid}", "--nofile=256:")
        self.assertEqual(second.take_size(), 8 * MIB)

    def test_changes_that_wait_for_each_other_time_out_together(self) -> None:
        self.start("--timeout", "0.2")
        client = self.greeted()
        self.target.kill()
        client.send(WRITE, 1, 1, b"x", times=20)
        self.assertEqual({client.take_error() for _ in range(20)}, {errno.EIO})
        self.assertEqual(self.server.stderr.count("no response for 200ms"), 1)

    def test_a_signal_lets_requests_end(self) -> None:
        self.start()
        client = self.greeted()
        self.target.stop()
        client.send(READ, MIB, 7 * MIB)
        client.send(WRITE, 1, 4, b"last")
        self.server.wait_for(client.is_heard, "the requests to be read")
        self.server.signal(signal.SIGINT)
        self.server.wait_for(lambda: not self.path.exists(), "the socket to go")
        self.target.signal(signal.SIGCONT)
        replies = client.take(8 * MIB)
        self.assertEqual(len(replies), 2 * 16 + 7 * MIB)
        self.assertTrue(self.content[MIB:] in replies)
        self.assertEqual(self.server.finish().stderr, "")
        self.assertEqual(self.disk.read_bytes()[1:5], b"last")

    def test_it_sleeps_between_errors_once_the_fabric_has_ended(self) -> None:
        self.start()
        client = self.greeted()
        self.fabric.softband("down")
        client.send(READ, 0, 1)
        self.assertEqual(client.take_error(), errno.EIO)
        self.wait_asleep()
        self.detach(self.server)
