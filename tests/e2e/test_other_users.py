"""Another user can neither join a fabric nor plant one.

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
        unshare = ["unshare", *user, "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        probe = [*unshare, "setpriv", f"--reuid={OTHER}", "true"]
        if subprocess.run(probe, capture_output=True, check=False).returncode:
            lacking("root or subordinate user IDs, and mount and PID namespaces")
        return self.fabric.execute(*unshare, "sh", "-ec", PRELUDE + script)


class Joining(TwoUsers):
    def test_commands_and_libraries_are_refused(self) -> None:
        """The owner's umask hides nothing, and the folder above the fabric's is open to all."""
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

    def test_a_folder(self) -> None:
        self.assert_shunned(f"other mkdir -m 777 {BASE}", f"belongs to user {OTHER}")

    def test_a_closed_folder(self) -> None:
        self.assert_shunned(f"other mkdir -m 700 {BASE}", f"belongs to user {OTHER}")

    def test_a_link_to_a_folder_of_the_owners(self) -> None:
        plant = f"owner mkdir -m 700 private; other ln -s /dev/shm/private {BASE}"
        self.assert_shunned(plant, f"belongs to user {OTHER}")

    def test_a_pipe(self) -> None:
        self.assert_shunned(f"other mkfifo -m 666 {BASE}", f"belongs to user {OTHER}")

    def test_a_running_fabric_with_its_segment_and_socket(self) -> None:
        plant = f"other SOFTBAND_DIR={BASE} softband up; other chmod -R a+rwX {BASE}"
        self.assert_shunned(plant, f"belongs to user {OTHER}")

    def test_the_same_in_a_folder_that_both_use(self) -> None:
        place = "SOFTBAND_DIR=/dev/shm"
        plant = f"other {place} softband up; other chmod -R a+rwX default"
        self.assert_shunned(plant, f"belongs to user {OTHER}", place)

    def test_a_segment_in_a_folder_that_the_owner_left_open(self) -> None:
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
