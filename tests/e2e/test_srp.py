"""Disks over the fabric, with stock NBD clients."""

import json
import os
import re
import signal
from pathlib import Path
from typing import Any

from harness import FabricTest, Process, require, wait_until
from rig import Word
from subnets import start_opensm

MIB = 1 << 20
URI = "nbd+unix:///?socket=nbd"
PLAIN_CALLS = {"SOFTBAND_IO_URING": "off"}


class SrpTest(FabricTest):
    def setUp(self) -> None:
        require("nbdcopy")
        self.content = os.urandom(8 * MIB)
        self.disk = self.fabric.write("disk", self.content)

    def serve(self, *words: Word, host: str = "n2", **options: Any) -> Process:
        argv = ["softband", "srp", "serve", "--host", host, *(words or ["disk"])]
        target = self.fabric.start(*argv, **options)
        target.wait_output("^id_ext")
        return target

    def attach(self, *words: Word, socket: str = "nbd", **options: Any) -> Process:
        server = self.fabric.start("softband", "srp", "nbd", "--socket", socket, *words, **options)
        server.wait_for((self.fabric.folder / socket).exists, "the socket")
        return server

    def detach(self, server: Process) -> None:
        server.signal(signal.SIGTERM)
        server.finish()

    def refusal(self, *words: Word, status: int = 1) -> str:
        return self.fabric.softband("srp", *words, status=status).stderr

    def qemu_io(self, *commands: str, status: int = 0) -> str:
        require("qemu-io")
        words = [word for command in commands for word in ("-c", command)]
        argv = ["qemu-io", "-f", "raw", "-t", "writeback", *words, URI]
        return self.fabric.execute(*argv, status=status).output

    def start_fio(self, *words: str) -> Process:
        require("fio")
        job = f"--name=v --ioengine=nbd --uri={URI} --rw=randwrite --bsrange=512-64k --iodepth=16"
        return self.fabric.start("fio", *job.split(), "--verify=crc32c", "--verify_fatal=1", *words)

    def assert_reads(self, content: bytes, uri: str = URI) -> None:
        self.fabric.execute("nbdcopy", uri, "copy")
        self.assertTrue((self.fabric.folder / "copy").read_bytes() == content)


class Disks(SrpTest):
    def test_stock_tools_need_no_fabric_beforehand(self) -> None:
        target = self.serve()
        server = self.attach("n2")
        self.assert_reads(self.content)
        source = self.fabric.write("source", os.urandom(MIB) + bytes(6 * MIB) + os.urandom(MIB))
        self.fabric.execute("qemu-img", "convert", "-n", "-O", "raw", source, URI)
        self.qemu_io("write -P 7 13 1000", "discard 7M 64k", "write -z -u 8000k 1k", "flush")

        expected = bytearray(source.read_bytes())
        expected[13:1013] = b"\7" * 1000
        expected[7 * MIB : 7 * MIB + 65536] = bytes(65536)
        expected[8000 * 1024 : 8001 * 1024] = bytes(1024)
        self.assertTrue(self.disk.read_bytes() == expected)
        self.detach(server)
        target.signal(signal.SIGINT)
        self.assertEqual(target.finish().stderr + server.stderr, "")
        wait_until(lambda: not self.fabric.pids(), "the fabric to end")

    def test_the_library_with_threads_and_a_child(self) -> None:
        in_memory = self.fabric.write(self.fabric.softband_dir / "disk", self.content)
        self.fabric.up()
        for disk, env in ((in_memory, {}), (self.disk, {}), (self.disk, PLAIN_CALLS)):
            target = self.serve(disk, env=env)
            run = self.fabric.run_on("n3", "srp_library", "n2")
            self.assertRegex(run.stdout, "^1 login: 512 bytes at 8388608 go past the disk's end")
            target.signal(signal.SIGTERM)
            target.finish()

    def test_units_and_initiators_side_by_side(self) -> None:
        odd = self.fabric.write("odd", os.urandom(MIB + 5))
        target = self.serve("--read-only", "--port", 7000, "disk", "odd")
        self.assertIn("the last 5 bytes of odd", target.stderr)
        self.fabric.wait_listener("n2", 7000)
        self.attach(target.stdout.splitlines()[1])
        self.attach("--lun", 1, "n2:7000", socket="second")

        self.assert_reads(odd.read_bytes()[:MIB], "nbd+unix:///?socket=second")
        self.assert_reads(self.content)
        self.assertIn("read-only", self.fabric.execute("nbdcopy", odd, URI, status=1).stderr)

    def test_messages_for_closed_streams_stay_out_of_the_disk(self) -> None:
        self.fabric.up()
        self.fabric.start("sh", "-c", "exec softband srp serve --host n2 disk disk <&- >&- 2>&-")
        self.fabric.wait_listener("n2", 5555)
        self.attach("n2:5555")
        self.assert_reads(self.content)

    def test_the_plug_in_in_an_nbdkit_that_forks(self) -> None:
        require("nbdkit")
        self.serve()
        plugin = Path(self.fabric.env["PATH"].split(":")[0], "nbdkit-softband-srp-plugin.so")
        self.fabric.execute("nbdkit", "--unix", "nbd", "--filter=blocksize", plugin, "host=n4", "n2")
        self.assert_reads(self.content)
        self.qemu_io("write -f -P 7 0 1000", "write -z 1000 3096", "discard 4k 4k", "flush")
        self.assertTrue(self.disk.read_bytes() == b"\7" * 1000 + bytes(7192) + self.content[8192:])
        os.truncate(self.disk, MIB)
        self.assertIn("Input/output error", self.qemu_io("read 1M 4k", status=1))

    def test_refusals_name_their_cause(self) -> None:
        self.fabric.up()
        self.serve("--allow", "n3,n4", "disk")
        self.fabric.write("empty", "")
        for words, cause in {
            "nbd --socket s n2": "SRP reason 0x00010006: the initiator is not allowed",
            "nbd --socket s --host n3 --lun 1 n2": "no disk at LUN 1",
            "nbd --socket s n3": "no SRP target runs on n3",
            "nbd --socket s n3:9": "no SRP target listens",
            "nbd --socket disk n2": "disk exists, and is not a socket",
            "serve --host n2 disk": "port 5555 is in use on n2",
            "serve missing": "cannot open missing: No such file",
            "serve empty": "smaller than one block",
            "serve --read-only .": "neither a file nor a block device",
            "serve --allow n9 disk": "cannot allow 'n9'",
        }.items():
            self.assertIn(cause, self.refusal(*words.split()))
        for words in ("", "serve", "serve --port 0 disk", "nbd n2", "list n2", "lost"):
            self.assertIn("usage: softband srp", self.refusal(*words.split(), status=2))
        self.assertRegex(self.fabric.why_text(), "refused a login from n1 .* Add --allow n1")

    def test_a_stale_socket_is_replaced_and_a_live_one_is_not(self) -> None:
        self.serve()
        server = self.attach("n2")
        self.assert_reads(self.content)
        self.assertIn("is in use", self.refusal("nbd", "--socket", "nbd", "n2"))
        server.kill()
        self.attach("n2")
        wait_until(lambda: not self.fabric.execute("nbdinfo", URI, status=None).returncode, "NBD")

    def test_over_roce_between_two_fabrics(self) -> None:
        far = {"SOFTBAND_FABRIC": "far"}
        network = f"127.83.{os.getpid() % 250}"
        self.fabric.up("--roce", f"{network}.2")
        self.fabric.softband("up", "--roce", f"{network}.3", env=far)
        self.serve(host="n1", env=far)
        self.attach(f"{network}.3:5555")
        self.assert_reads(self.content)
        self.qemu_io("write -P 7 0 1M")
        self.assertTrue(self.disk.read_bytes() == b"\7" * MIB + self.content[MIB:])

    def test_another_machine_is_allowed_by_its_address_alone(self) -> None:
        far = {"SOFTBAND_FABRIC": "far"}
        address = f"127.83.{os.getpid() % 250}.3"
        # Within a fabric this address names the first host.
        self.fabric.up("--roce", "127.11.0.1")
        self.fabric.softband("up", "--roce", address, env=far)
        self.serve("--allow", f"n1,{address}", "disk", host="n1", env=far)
        self.serve("--allow", "127.11.0.1", "--port", 7000, "disk", host="n1", env=far)
        self.assertIn("not allowed", self.refusal("nbd", "--socket", "s", f"{address}:5555"))
        self.attach(f"{address}:7000")
        self.assert_reads(self.content)

    def test_on_an_ethernet_fabric(self) -> None:
        self.fabric.up("--link", "ethernet")
        self.assertIn(",dest=127.11.0.2:5555", self.serve("--allow", "n1", "disk").stdout)
        self.attach("n2")
        self.assert_reads(self.content)


class Discovery(SrpTest):
    def found(self) -> list[str]:
        lines = self.fabric.run_on("n1", "ibsrpdm", "-c").stdout.splitlines()
        return sorted(line.replace(",max_it_iu_size=8320", "") for line in lines)

    def check(self) -> None:
        require("ibsrpdm")
        self.assertEqual(self.found(), [])
        targets = [self.serve(), self.serve("--port", 7000, "disk"), self.serve(host="n3")]
        names = [target.stdout.splitlines()[1] for target in targets]
        wait_until(lambda: self.found() == sorted(names), "ibsrpdm to find three targets")
        listed = json.loads(self.fabric.softband("srp", "list", "--json").stdout)
        self.assertEqual([entry["add_target"] for entry in listed], names)
        self.assertIn("several SRP targets", self.refusal("nbd", "--socket", "s", "n2"))
        self.attach(names[1])
        self.assert_reads(self.content)

        targets[0].kill()
        targets[2].kill()
        wait_until(lambda: self.found() == [names[1]], "ibsrpdm to find one target")
        table = self.fabric.softband("srp", "list").stdout
        self.assertEqual(table, f"n2:7000  1 LUN  {names[1]}\n")

    def test_under_the_built_in_manager(self) -> None:
        self.fabric.up()
        self.check()

    def test_under_opensm(self) -> None:
        require("opensm")
        self.fabric.up("--sm", "none")
        start_opensm(self.fabric, "n4")
        self.check()

    def test_wait_lasts_until_the_target_can_be_found(self) -> None:
        """The debugger holds the target when it listens, and is not yet in the list."""
        require("gdb")
        self.fabric.up()
        steps = ["break io_unit_publish", "run", "shell until [ -e go ]; do sleep 0.01; done"]
        steps += ["delete", "continue"]
        gdb = ["gdb", "-nx", "-batch", *(word for step in steps for word in ("-ex", step)), "--args"]
        self.fabric.start(*gdb, "softband", "srp", "serve", "--host", "n2", "disk").wait_output(
            r"Breakpoint 1.*, .*io_unit_publish"
        )
        self.assertEqual(self.fabric.status()["objects"]["cm_listeners"], 2)
        self.fabric.softband("wait", "n2:5555", "--timeout", "0.05", status=1)
        self.fabric.write("go", "")
        self.fabric.wait_listener("n2", 5555)
        self.assertEqual(len(self.found()), 1)


class Partitions(SrpTest):
    def test_every_string_that_is_printed_logs_in(self) -> None:
        site = """Default=0x7fff: ALL=limited; unused=0x70: n2=full;
            a=0x80: n1=full, n2=full; b=0x81: n1, n2=full, n3;"""
        self.fabric.up("--partitions", self.fabric.write("site", site))
        target = self.serve()
        printed = target.stdout.splitlines()[1:]
        self.assertEqual(re.findall(r"pkey=(\w+)", target.stdout), ["8080", "8081"])
        for host, string in zip(("n1", "n3"), printed):
            listed = json.loads(self.fabric.softband("srp", "list", "--host", host, "--json").stdout)
            self.assertEqual([entry["add_target"] for entry in listed], [string])
            for name in (string, "n2"):
                server = self.attach("--host", host, name)
                self.assert_reads(self.content)
                self.detach(server)
        outsider = self.fabric.softband("srp", "list", "--host", "n4")
        self.assertEqual(outsider.stdout, "")
        self.assertIn("n4 reaches no SRP target", outsider.stderr)


class Rejects(SrpTest):
    def test_a_login_survives_a_veto_and_both_redirects(self) -> None:
        require("tshark")
        self.fabric.up()
        self.fabric.set("n1", "cm.memory=off")
        self.fabric.set("n3", "tavor_quirk=on")
        self.serve(host="n3")
        capture = self.fabric.capture_start()
        for target, kind in (("n3", "cm"), ("n2", "cm"), ("n2:5555", "port")):
            self.fabric.set("n2", "cm.redirect=n3", f"cm.redirect_kind={kind}")
            server = self.attach(target)
            self.qemu_io("write -P 5 0 8k", "read -P 5 0 8k")
            self.detach(server)
        self.fabric.capture_stop()

        fields = ["infiniband.cm.req.pppmtu", "infiniband.cm.rej.reason", "infiniband.cm.rep"]
        rows = self.fabric.tshark(capture, *fields, where=" || ".join(fields))
        steps = [
            f"REQ({128 << int(mtu, 0)})" if mtu else f"REJ({int(reason, 0)})" if reason else "REP"
            for mtu, reason, _ in rows
        ]
        veto = "REQ(4096) REJ(26) REQ(1024) REP"
        self.assertEqual(
            " ".join(steps), f"{veto} REQ(4096) REJ(24) {veto} REQ(4096) REJ(25) {veto}"
        )


class Failures(SrpTest):
    def wait_for_writes(self, fio: Process) -> None:
        before = self.disk.read_bytes()
        fio.wait_for(lambda: self.disk.read_bytes() != before, "fio to write")

    def test_fio_verifies_with_packet_loss(self) -> None:
        self.serve()
        server = self.attach("n2")
        self.fabric.softband("fault", "drop", "--rate", "0.01", "--seed", 1)
        self.start_fio("--size=4m", "--fsync=32").finish()
        (dropped,) = self.fabric.struck()
        self.assertGreater(dropped, 0)
        self.assertEqual(server.stderr, "")

    def test_fio_verifies_across_a_flap_and_a_kill(self) -> None:
        self.fabric.up()
        target = self.serve()
        server = self.attach("n2")
        fio = self.start_fio("--rate=3m")

        self.wait_for_writes(fio)
        self.fabric.softband("fault", "port-down", "n2")
        wait_until(lambda: "could not reach" in self.fabric.why_text(), "a reconnection to fail")
        self.fabric.softband("fault", "port-up", "n2")
        self.wait_for_writes(fio)
        target.kill()
        self.serve()
        self.wait_for_writes(fio)
        fio.finish()
        self.assertEqual(server.stderr, "")

    def test_a_target_that_stays_away_is_an_error_until_it_returns(self) -> None:
        self.fabric.up()
        target = self.serve()
        server = self.attach("--timeout", "0.3", "n2")
        self.assert_reads(self.content)
        target.kill()
        self.assertIn("Input/output error", self.qemu_io("read 0 4k", status=1))
        self.assertIn("no response for 300ms", server.stderr)
        target = self.serve()
        self.assert_reads(self.content)

        self.fabric.softband("down")
        self.assertIn("the fabric has ended", target.finish(1).stderr)
        self.assertIn("Input/output error", self.qemu_io("read 0 4k", status=1))

    def test_a_full_disk_and_a_short_file_are_errors(self) -> None:
        self.fabric.up()
        for env in ({}, PLAIN_CALLS):
            os.truncate(self.disk, 2048 * MIB)
            target = self.serve(env=env)
            self.fabric.execute("prlimit", f"--pid={target.pid}", f"--fsize={1024 * MIB}")
            server = self.attach("n2")
            self.assertIn("No space left", self.qemu_io("write 1048572k 8k", status=1))
            os.truncate(self.disk, MIB)
            self.assertIn("Input/output error", self.qemu_io("read 1020k 8k", status=1))
            self.qemu_io("write -P 3 0 8k", "read -P 3 0 8k")
            self.assertRegex(server.stderr, "(?s)sense 7/27/07.*sense 3/11/00")
            self.detach(server)
            target.signal(signal.SIGTERM)
            target.finish()

    def test_a_failed_sync_fails_every_later_one(self) -> None:
        require("strace")
        self.fabric.up()
        strace = "strace -qq -o calls -e trace=pwrite64,fdatasync,io_uring_setup"
        strace += " -e inject=io_uring_setup:error=EPERM -e inject=fdatasync:error=EIO:when=2"
        self.serve(launcher=strace.split())
        server = self.attach("n2")

        said = self.qemu_io("write -f 0 4k", "write -f 4k 4k", "write -f 8k 4k", status=1)

        calls = re.findall(r"^\w+", (self.fabric.folder / "calls").read_text(), re.MULTILINE)
        self.assertEqual(calls[1:7], ["pwrite64", "fdatasync"] * 3)
        self.assertEqual(said.count("write failed: Input/output error"), 2)
        self.assertIn("0x8a failed: write error", server.stderr)
