"""Another user can neither join a fabric, nor plant one, nor reach it by RoCE unasked.

Playing two users takes root, or subordinate IDs for a user namespace. Each test has a /dev/shm of
its own, so that the fabric is in its usual place.
"""

import os
import subprocess

from harness import FabricTest, Process, lacking, require

OWNER, OTHER = 1001, 1002
BASE = f"/dev/shm/softband-{OWNER}"
PRELUDE = f"""
mount -t tmpfs -o mode=1777 none /dev/shm; cd /dev/shm
be() {{ id=$1; shift; setpriv --reuid=$id --regid=$id --clear-groups env -u SOFTBAND_DIR "$@"; }}
owner() {{ be {OWNER} "$@"; }}
other() {{ be {OTHER} "$@"; }}
refused() {{ if "$@" 2>&1; then echo "NOT REFUSED: $*"; exit 1; fi; }}
"""


class TwoUsers(FabricTest):
    ordinary_user = False

    def play(self, script: str) -> Process:
        """The PID namespace ends, with the script, all that it has started."""
        require("unshare", "setpriv", "ibv_devinfo")
        user = [] if os.geteuid() == 0 else ["--map-root-user", "--map-auto"]
        unshare = ["unshare", *user, "--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        probe = [*unshare, "setpriv", f"--reuid={OTHER}", "true"]
        if subprocess.run(probe, capture_output=True, check=False).returncode:
            lacking("root or subordinate user IDs, and mount and PID namespaces")
        return self.fabric.execute(*unshare, "sh", "-ec", PRELUDE + script)


class Joining(TwoUsers):
    def test_commands_and_libraries_are_refused(self) -> None:
        """The owner's umask hides nothing, and the directory above the fabric's is open to all."""
        run = self.play(
            """umask 0; mkdir -m 1777 open; place=SOFTBAND_DIR=/dev/shm/open
            owner $place softband up
            preload=$(owner $place softband run -- printenv LD_PRELOAD)
            for words in "run true" status why "fault crash n1" "set n1 memlock=1" down up; do
                refused other $place softband $words
            done
            refused other $place srp_library n2
            refused other $place LD_PRELOAD=$preload SOFTBAND_HOST=n1 ibv_devinfo
            refused other cat open/default/segment
            owner $place softband run -- ibv_devinfo"""
        )
        self.assertEqual(run.stdout.count(f"open/default belongs to user {OWNER}"), 9, run.stdout)
        self.assertIn("a fabric serves only the user who started it", run.stdout)
        self.assertIn("PORT_ACTIVE", run.stdout)

    def test_each_has_a_default_fabric_of_their_own(self) -> None:
        run = self.play(
            f"""owner softband up; refused other softband status
            refused other SOFTBAND_DIR={BASE} softband status"""
        )
        self.assertRegex(run.stdout, f"is not up.*\n.*{BASE} belongs to user {OWNER}")

    def test_root_is_refused_too(self) -> None:
        run = self.play(f"owner softband up; refused env SOFTBAND_DIR={BASE} softband run true")
        self.assertIn(f"belongs to user {OWNER}", run.stdout)


class Roce(TwoUsers):
    """The owner's fabric is at $A, and the other user's at $B."""

    def over(self, a: str, b: str, script: str) -> Process:
        require("ip", "rping", "udaddy", "ibv_ud_pingpong", "ibv_rc_pingpong", "nbdcopy")
        return self.play(
            f"""ip link set lo up; ip link add eth0 type veth peer eth1; ip link set eth1 up
            ip link set eth0 up; A={a}; B={b}
            for n in 1 2; do
                ip address add 192.0.2.$n/24 dev eth0
                ip address add 2001:db8::$n/64 dev eth0 nodad
            done
            owner softband up --roce $A; other softband up --roce $B
            {script}"""
        )

    def test_listeners_refuse_until_the_owner_says_so(self) -> None:
        script = f"""owner softband run -- rping -s -a $A -p 7000 -C 1 & server=$!
            owner softband run -- udaddy -b $A &
            owner softband wait n1:7174; owner softband wait n1:7000
            owner softband set n1 roce.allow_user={OTHER + 1}
            refused other softband run -- rping -c -a $A -p 7000 -C 1
            other softband run -- udaddy -s $A 2>&1 || true
            owner softband why
            owner softband set n1 roce.allow_user={OTHER}
            other softband run -- rping -c -a $A -p 7000 -C 1 -v; wait $server"""
        pairs = ["127.0.0.2 127.0.0.3", "192.0.2.1 192.0.2.2", "2001:db8::1 2001:db8::2"]
        for pair in [*pairs, "192.0.2.1 127.0.0.3"]:
            with self.subTest(pair):
                a, b = pair.split()
                said = " ".join(self.over(a, b, script).stdout.split())
                self.assertIn("RDMA_CM_EVENT_REJECTED, error 28", said)
                self.assertIn("RDMA_CM_EVENT_UNREACHABLE, error: 2", said)
                self.assertIn(f"which is user {OTHER}'s on this machine", said)
                self.assertIn("rdma-ping-0", said)

    def test_so_do_qps_that_are_connected_by_hand(self) -> None:
        for program in ("ibv_ud_pingpong", "ibv_rc_pingpong"):
            with self.subTest(program):
                run = self.over(
                    "127.0.0.2",
                    "127.0.0.3",
                    f"""other softband set n1 roce.allow_user=any
                    pair() {{
                        owner softband run -- {program} -g 1 -e -n 1 -p $1 & server=$!
                        owner softband wait n1:$1
                        other softband run -- {program} -g 1 -e -n 1 -p $1 $A &
                    }}
                    pair 1111 >first 2>&1
                    until owner softband why | grep 'refused a packet'; do sleep 0.01; done
                    kill -0 $server; refused grep iters first
                    owner softband set n1 roce.allow_user=any
                    pair 2222; wait $server""",
                )
                self.assertIn("1 iters in", run.stdout)

    def test_nor_can_one_send_from_an_address_of_the_owners(self) -> None:
        # A datagram for QP 0x10012, with the right ICRC.
        send = """
import socket, struct, zlib
ones, ends = bytes([255] * 8), bytes([127, 0, 0, 4, 127, 0, 0, 2])
packet = struct.pack(">5I", 0x6400FFFF, 0x10012, 0, 0x11111111, 1) + bytes(8)
ip = struct.pack(">HHIBBH", 0x45FF, 32 + len(packet), 0x4000, 255, 17, 0xFFFF) + ends
udp = struct.pack(">4H", 5000, 4791, 12 + len(packet), 0xFFFF)
icrc = zlib.crc32(ones + ip + udp + packet[:4] + ones[:1] + packet[5:])
port = socket.socket(type=socket.SOCK_DGRAM)
port.bind(("127.0.0.4", 5000))
port.sendto(packet + struct.pack("<I", icrc), ("127.0.0.2", 4791))
input()"""
        run = self.over(
            "127.0.0.2",
            "127.0.0.3",
            f"""owner SOFTBAND_FABRIC=second softband up --roce 127.0.0.4
            sleep 60 | other python3 -c '{send}' &
            until owner softband why | grep refused; do sleep 0.01; done""",
        )
        self.assertIn("refused a packet from 127.0.0.4 on this machine", run.stdout)

    def test_an_srp_target_is_closed_to_them_without_a_list(self) -> None:
        run = self.over(
            "127.0.0.2",
            "127.0.0.3",
            """owner sh -c 'umask 77; echo private >disk; truncate -s 1M disk'
            owner softband srp serve disk &
            owner softband srp serve --port 1 --allow 127.0.0.9 disk &
            owner softband srp serve --port 2 --allow $B disk &
            owner softband srp serve --port 3 --allow-any disk &
            for port in 5555 1 2 3; do owner softband wait n1:$port; done
            for port in 5555 1; do refused other softband srp nbd --socket s $A:$port; done
            for port in 2 3; do
                other softband srp nbd --socket s$port $A:$port &
                until [ -S s$port ]; do sleep 0.01; done
                other nbdcopy "nbd+unix:///?socket=s$port" copy$port; cmp disk copy$port
            done
            owner softband why""",
        )
        self.assertIn("refused a connection from 127.0.0.3", run.stdout)


class Planting(TwoUsers):
    def assert_shunned(self, plant: str, reason: str, place: str = "") -> None:
        """The owner is told why, and leaves what was planted as it was."""
        run = self.play(
            f"""{{ {plant}; }} >/dev/null
            before=$(find . | sort)
            for words in up "run true" status down; do refused owner {place} softband $words; done
            refused owner {place} srp_library n2
            [ "$before" = "$(find . | sort)" ]"""
        )
        lines = run.stdout.splitlines()
        self.assertEqual(len(lines), 5, run.stdout)
        for line in lines:
            self.assertRegex(line, f"{reason}.*set SOFTBAND_DIR to a folder of your own")

    def test_a_directory(self) -> None:
        self.assert_shunned(f"other mkdir -m 777 {BASE}", f"belongs to user {OTHER}")

    def test_a_closed_directory(self) -> None:
        self.assert_shunned(f"other mkdir -m 700 {BASE}", f"belongs to user {OTHER}")

    def test_a_link_to_a_directory_of_the_owners(self) -> None:
        plant = f"owner mkdir -m 700 private; other ln -s /dev/shm/private {BASE}"
        self.assert_shunned(plant, f"belongs to user {OTHER}")

    def test_a_pipe(self) -> None:
        self.assert_shunned(f"other mkfifo -m 666 {BASE}", f"belongs to user {OTHER}")

    def test_a_running_fabric_with_its_segment_and_socket(self) -> None:
        plant = f"other SOFTBAND_DIR={BASE} softband up; other chmod -R a+rwX {BASE}"
        self.assert_shunned(plant, f"belongs to user {OTHER}")

    def test_the_same_in_a_directory_that_both_use(self) -> None:
        place = "SOFTBAND_DIR=/dev/shm"
        plant = f"other {place} softband up; other chmod -R a+rwX default"
        self.assert_shunned(plant, f"belongs to user {OTHER}", place)

    def test_a_segment_in_a_directory_that_the_owner_left_open(self) -> None:
        plant = f"""owner mkdir -m 777 default; other SOFTBAND_DIR=theirs softband up
            other cp theirs/default/segment default"""
        self.assert_shunned(plant, "is open to other users", "SOFTBAND_DIR=/dev/shm")

    def test_a_program_does_not_join_one_that_has_taken_the_place_of_its_own(self) -> None:
        run = self.play(
            """place=SOFTBAND_DIR=/dev/shm; other $place softband up; other chmod -R a+rwX default
            preload=$(owner softband run -- printenv LD_PRELOAD)
            refused owner $place LD_PRELOAD=$preload SOFTBAND_HOST=n1 ibv_devinfo"""
        )
        self.assertIn(f"belongs to user {OTHER}", run.stdout)


class Replacing(TwoUsers):
    """Whoever controls a directory or link on the way could swap the fabric's directory."""

    def test_places_that_another_user_controls(self) -> None:
        for number, (prepare, place, reason) in enumerate((
            ("owner mkdir -m 777 a", "a", "can write in .*/a "),
            ("owner mkdir -m 777 a; owner mkdir -m 700 a/b", "a/b/c", "can write in .*/a "),
            (f"mkdir -m 775 a; chgrp {OTHER} a; mkdir -m 1777 a/b", "a/b", "can write in .*/a "),
            ("other mkdir -m 1777 a", "a", f"/a belongs to user {OTHER}"),
            ("owner mkdir a; other ln -s a link", "link", f"/link belongs to user {OTHER}"),
            ("mkdir -m 777 a; owner mkdir a/b; owner ln -s $PWD/a/b l", "l", "can write in .*/a "),
            ("mkdir -m 777 a; owner mkdir b; owner ln -s ../b a/l", "a/l", "can write in .*/a "),
        )):  # fmt: skip
            with self.subTest(number):
                run = self.play(
                    f"""{prepare}; before=$(find . | sort)
                    for words in up "run true" "run --private true"; do
                        refused owner SOFTBAND_DIR={place} softband $words
                    done
                    [ "$before" = "$(find . | sort)" ]"""
                )
                self.assertRegex(run.stdout, f"(.*{reason}.*could replace the fabric.*\n){{3}}")

    def test_places_that_only_root_and_the_owner_control(self) -> None:
        self.play(
            """mkdir -m 755 a; mkdir -m 1777 a/b; owner mkdir a/b/c; owner ln -s a/../a/b/c link
            for place in a/b a/b/c/new link/ /dev/shm//./link; do
                owner SOFTBAND_DIR=$place softband run true
            done"""
        )

    def test_in_a_user_namespace_where_owners_are_unknown(self) -> None:
        run = self.play(
            """other mkdir -m 1777 theirs; inside="unshare --map-root-user softband run true"
            owner SOFTBAND_DIR=mine $inside
            refused owner SOFTBAND_DIR=theirs $inside"""
        )
        self.assertIn("could replace the fabric", run.stdout)
