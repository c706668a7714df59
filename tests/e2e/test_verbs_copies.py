"""Copies of libibverbs and librdmacm as Python wheels bundle them: renamed, and with no provider."""

import re
import sysconfig
from pathlib import Path

from conda import conda_prefix
from harness import FabricTest, Process, require
from rig import Word, staged_build

SYSTEM = Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH")
NEGOTIATE = ["softband", "negotiate", "--verbose", "--mtu", "1024", "--"]
LOAD = "import ctypes, _ctypes, os, sys; load = ctypes.CDLL\n"
MOVE_DATA = LOAD + "print(*[load(name).move_data() for name in sys.argv[1:]])"


def releases() -> dict[str, Path]:
    """Each has another private interface."""
    oldest, newest = conda_prefix("rdma-core=28.9"), conda_prefix("rdma-core")
    return {"debian": SYSTEM, "oldest": oldest / "lib", "newest": newest / "lib"}


class CopiesTest(FabricTest):
    def setUp(self) -> None:
        require("patchelf", "python3")
        self.fabric.up()

    def bundle(self, tag: str, libraries: Path, user: Path | None = None) -> Path:
        """Does what auditwheel does, and returns the copy of `user` that needs the renamed ones."""
        user = user or staged_build() / "extension.so"
        names = {f"{stem}.so.1": f"{stem}-{tag}.so.1" for stem in ("libibverbs", "librdmacm")}
        copies = {new: libraries / old for old, new in names.items()} | {f"{tag}-{user.name}": user}
        for name, source in copies.items():
            copy = self.fabric.write(name, source.read_bytes())
            copy.chmod(0o755)
            changes = [["--replace-needed", *pair] for pair in names.items()]
            changes += [["--force-rpath", "--set-rpath", "$ORIGIN"]]
            for change in changes + [["--set-soname", name]] * (source != user):
                self.fabric.execute("patchelf", *change, copy)
        return copy

    def python(self, script: str, *words: Word, front: list[str] | None = None) -> Process:
        return self.fabric.run_on("n1", *(front or []), "python3", "-c", script, *words)


class Reached(CopiesTest):
    def modules(self) -> list[Path]:
        return [self.bundle(*release) for release in releases().items()]

    def test_each_release_alone(self) -> None:
        script = MOVE_DATA + "; print(open('/proc/self/maps').read())"
        for module in self.modules():
            with self.subTest(module.name):
                run = self.python(script, module)
                self.assertEqual((run.stdout.split()[0], run.stderr), ("4096", ""))
                loaded = set(re.findall(r"libibverbs[^/]*$|\w+-rdmav\d+", run.stdout, re.MULTILINE))
                self.assertEqual(loaded, {f"libibverbs-{module.name.split('-')[0]}.so.1"})

    def test_several_releases_beside_the_systems(self) -> None:
        modules = [staged_build() / "extension.so", *self.modules()]
        for order in (modules, modules[::-1]):
            run = self.python(MOVE_DATA, *order, *order)
            self.assertEqual((run.stdout.split(), run.stderr), (["4096"] * 8, ""))

    def test_the_systems_copy_becomes_global_later(self) -> None:
        script = LOAD + "module = load(sys.argv[1]); load('libibverbs.so.1', os.RTLD_GLOBAL)\n"
        script += "print(module.move_data())"
        module = self.bundle("newest", releases()["newest"])
        self.assertEqual(self.python(script, module, front=NEGOTIATE).stdout, "1024\n")

    def test_a_copy_that_is_closed_and_loaded_again(self) -> None:
        script = LOAD + "for _ in range(3):\n module = load(sys.argv[1])\n"
        script += " print(module.count_devices()); _ctypes.dlclose(module._handle)"
        run = self.python(script, self.bundle("debian", SYSTEM))
        self.assertEqual((run.stdout, run.stderr), ("1\n1\n1\n", ""))

    def test_under_negotiate(self) -> None:
        modules = self.modules()
        for some in ([modules[0]], [staged_build() / "extension.so", *modules]):
            run = self.python(MOVE_DATA, *some, front=NEGOTIATE)
            self.assertEqual(run.stdout.split(), ["1024"] * len(some))

    def test_negotiate_asks_a_copy_for_the_ports_mtu(self) -> None:
        require("rping")
        rping: list[Word] = [self.bundle("debian", SYSTEM, Path("/usr/bin/rping")), "-C", 1]
        self.fabric.softband("down")
        self.fabric.up("--link", "ethernet")
        self.fabric.set("all", "cm.retry=off", "cm.veto=never")
        self.fabric.set("n2", "port.mtu=1024")
        front = ["softband", "negotiate", "--verbose", "--"]
        self.fabric.start_on("n2", *front, *rping, "-s")
        self.fabric.wait_listener("n2", 7174)
        client = self.fabric.start_on("n1", *front, "stdbuf", "-oL", *rping, "-c", "-v", "-a", "n2")
        client.wait_output("rdma-ping-0")
        self.assertIn("vetoed path MTU 4096; trying 1024", client.stderr)

    def test_under_check(self) -> None:
        run = self.fabric.softband("check", "--", "python3", "-c", MOVE_DATA, *self.modules())
        self.assertEqual(run.stdout, "4096 4096 4096\n")


class OutOfReach(CopiesTest):
    def assert_told(self, run: Process, kind: str, text: str) -> None:
        (failure,) = self.fabric.why()["failures"]
        self.assertEqual((run.stdout, run.stderr), ("0\n", f"softband: {failure['text']}\n"))
        self.assertEqual(failure["kind"], kind)
        self.assertIn(text, failure["text"])
        self.fabric.softband("why", "--clear")

    def test_deep_binding(self) -> None:
        script = LOAD + "module = load(sys.argv[1], os.RTLD_DEEPBIND); print(module.count_devices())"
        module = self.bundle("debian", SYSTEM)
        for ending in ("", "; _ctypes.dlclose(module._handle)"):
            run = self.python(script + ending, module)
            self.assert_told(run, "deep_bound_verbs", "libibverbs-debian.so.1 with RTLD_DEEPBIND")
        cure = ["sh", "-c", 'LD_PRELOAD=$LD_PRELOAD:./libibverbs-debian.so.1 exec "$@"', "sh"]
        run = self.python(script, module, front=cure)
        self.assertEqual((run.stdout, run.stderr), ("1\n", ""))

    def test_a_release_that_is_too_old(self) -> None:
        module = self.bundle("debian", SYSTEM)
        copy = self.fabric.folder / "libibverbs-debian.so.1"
        copy.write_bytes(re.sub(rb"(verbs_register_driver_)\d\d", rb"\g<1>17", copy.read_bytes()))
        script = LOAD + "print(load(sys.argv[1]).count_devices())"
        # Its own warnings follow, about the providers that it then tries.
        first_line = ["sh", "-c", '"$@" 2>errors; head -1 errors >&2', "sh"]
        run = self.python(script, module, front=first_line)
        self.assert_told(run, "unknown_verbs", "rdma-core 22 or later")

    def test_a_static_libibverbs(self) -> None:
        require("gcc")
        source = """
            #include <infiniband/verbs.h>
            #include <stdio.h>
            int main(void) { int count; ibv_get_device_list(&count); printf("%d\\n", count); }"""
        libraries = "-l:librxe-rdmav34.a -l:libibverbs.a -l:libnl-route-3.so.200 -l:libnl-3.so.200"
        self.fabric.write("list.c", source)
        self.fabric.execute("gcc", "-s", "-DRDMA_STATIC_PROVIDERS=rxe", "list.c", *libraries.split())
        run = self.fabric.run_on("n1", "./a.out")
        self.assert_told(run, "static_verbs", "linked statically into ./a.out")

    def test_a_program_that_only_lists_the_directory_is_not_told(self) -> None:
        run = self.fabric.run_on("n1", "ls", "/sys/class/infiniband_verbs")
        self.assertEqual((run.stdout, run.stderr), ("abi_version\nuverbs0\n", ""))
