"""Completion, by pressing keys in an interactive bash."""

import shlex
from pathlib import Path

from harness import ROOT, FabricTest, lacking

BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")
TAB, INSERT_ALL, REPORT = "\t", "\x1b*", "\x14"
RC = rf"""
. {BASH_COMPLETION}
. ./softband.bash
complete -W 'apple apricot' fruit
bind -x '"\C-t": printf "%s\n" "$READLINE_LINE"; READLINE_LINE='
"""
NET_FILE = 'Switch 8 "top of;rack"\n[1] "alpha"[1]\n[2] "beta"[1]\nHca 1 "alpha"\nHca 1 "beta"\n'


class Completion(FabricTest):
    def setUp(self) -> None:
        if not BASH_COMPLETION.exists():
            lacking("bash-completion")
        self.fabric.copy(ROOT / "packaging/softband.bash")
        self.fabric.write("rc", RC)
        self.fabric.write("cluster.net", NET_FILE)

    def press(self, key: str, lines: list[str]) -> list[str]:
        """What each line, typed after `softband`, has become."""
        keys = "".join(f"softband {line}{key}{REPORT}" for line in lines)
        with self.fabric.write("keys", keys).open() as typed:
            bash = self.fabric.execute("bash", "--rcfile", "rc", "-i", stdin=typed, status=None)
        self.assertEqual(len(bash.stdout.splitlines()), len(lines), bash.describe())
        return [line.removeprefix("softband ") for line in bash.stdout.splitlines()]

    def check_tab(self, *cases: str) -> None:
        """Each case has a ^ between what is typed and what Tab adds."""
        typed = [case.split("^")[0] for case in cases]
        self.assertEqual(self.press(TAB, typed), [case.replace("^", "") for case in cases])

    def choices(self, line: str) -> set[str]:
        (whole,) = self.press(INSERT_ALL, [line])
        return set(shlex.split(whole)[line.count(" ") :])

    def test_commands_and_flags(self) -> None:
        self.check_tab(
            "sta^tus ",
            "supe^",
            "--v^ersion ",
            "help neg^otiate ",
            "capture sto^p ",
            "srp se^rve ",
            "srp serve --r^ead-only ",
            "srp list --r^",
            "srp serve --allow-any --p^ort ",
            "up --sm n^one ",
            "up --link=e^thernet ",
            "negotiate --mtu 20^48 ",
            "check --without qp^_order ",
            "check --adap^ter ",
            "down ^",
        )
        flags = "--host --sdp --ipoib --expect-traffic --private --topology --sm --partitions --link"
        flags += " --roce --adapter --hosts --rails --radix --help"
        self.assertEqual(self.choices("run --"), set(flags.split()))

    def test_faults(self) -> None:
        self.check_tab(
            "fault del^ay=",
            "fault error=rem_ac^cess_err ",
            "fault verb=reg^_mr ",
            "fault drop --match cm.rt^u ",
            "fault drop --match smp --attribute NodeI^nfo ",
            "fault counter n1 symbol_e^rror=",
            "fault delay=1ms --f^rom ",
            "fault error=general_err --f^",
            "fault error=general_err --match r^ecv ",
        )

    def test_files(self) -> None:
        self.check_tab(
            "up clu^ster.net ",
            "up --partitions=clu^ster.net ",
            "capture start clu^ster.net ",
            "capture stop clu^",
            "srp serve rc clu^ster.net ",
        )

    def test_the_program_and_its_own_completion(self) -> None:
        self.check_tab(
            "run -- sha256s^um ",
            "run --sdp sha256s^um ",
            "run --host=n2 -- fruit app^le ",
            "rsh -n n2 fruit apr^icot ",
            "negotiate --mtu 1024 -- fruit app^le ",
            "run -- softband sta^tus ",
            "run -- fruit --sd^",
        )

    def test_hosts_switches_and_settings(self) -> None:
        self.fabric.up("cluster.net")
        self.check_tab(
            "run --host a^lpha ",
            "run --host=b^eta ",
            "wait b^eta:",
            r"fault port-down t^op\ of\;rack ",
            r"fault port-down top\ o^f\;rack ",
            "fault drop --to alpha/s^oftband0 ",
            "queues beta/softband0/^1 ",
            "queues t^",
            r"status top\ of\;rack/8^ ",
            r"fault crash t^op\ of\;rack ",
            "host remove a^lpha ",
            r"host add new t^op\ of\;rack ",
            "cable remove b^eta ",
            "set beta tav^or_quirk=",
            "set beta tavor_quirk=on cm.veto=ne^ver ",
            "set all port.mtu=1^024 ",
            "set beta cm.redirect=a^lpha ",
        )
        self.assertEqual(self.choices("status "), {"alpha", "beta", "top of;rack"})
        keys = {f"{key}=" for key in self.fabric.status()["hosts"][0]["settings"]}
        self.assertEqual(self.choices("set beta "), keys)

    def test_it_starts_no_fabric(self) -> None:
        self.check_tab("run --host n^", "set n1 cm.redirect=n^one ", "srp nbd n^")
        self.assertEqual(list(self.fabric.softband_dir.iterdir()), [])
