"""Installing from a clone, by `make install` and as a Debian package, and using the result.

One clone is built both ways, without optimisation, and removed before any test runs.
"""

import os
import re
import shutil
from pathlib import Path

from harness import BUILD, ROOT, Fabric, FabricTest, Process, require
from rig import SYSTEM_PATH, Word, staged_build

BUILD_SECONDS = 600
FOUND_ERROR = 66
README = (ROOT / "README.md").read_text()
# The README's commands, and the packets that it promises.
(NEGOTIATION,) = re.findall(r"^    softband up .*?^    softband down$", README, re.DOTALL | re.MULTILINE)
PACKETS = re.findall(r"^    (\d  n1 .*)", README, re.MULTILINE)


class Workshop:
    """Leaves these in `folder`: moved prefix/, home/, stage/, package.deb and unpacked/."""

    def __init__(self) -> None:
        self.rig = Fabric()
        self.folder = self.rig.folder
        self.rig.env.update(PATH=SYSTEM_PATH, HOME=str(self.folder / "home"))
        self.clone = self.folder / "the clone"

    def run(self, *argv: Word, cwd: Path | None = None, status: int = 0) -> Process:
        return self.rig.execute(*argv, cwd=cwd or self.folder, status=status, timeout=BUILD_SECONDS)

    def make(self, *words: str) -> None:
        self.run("make", "CMAKE_FLAGS=-DCMAKE_BUILD_TYPE=Debug", *words, cwd=self.clone)

    def make_clone(self) -> None:
        """Of the tree as it is now, which need not be committed or even in git."""

        def unwanted(folder: str, names: list[str]) -> list[str]:
            paths = [Path(folder, name) for name in names]
            caches = [name for name in names if name.endswith(("__pycache__", "_cache"))]
            return caches + [p.name for p in paths if p in (ROOT / ".git", ROOT / "build", BUILD)]

        origin = self.folder / "origin"
        shutil.copytree(ROOT, origin, symlinks=True, ignore=unwanted)
        owner = self.folder.stat()
        for path in (origin, *origin.rglob("*")):
            os.lchown(path, owner.st_uid, owner.st_gid)
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "All"]):
            self.run("git", *words, cwd=origin)
        self.run("git", "clone", "-q", origin.as_uri(), self.clone)
        shutil.rmtree(origin)

    def build(self) -> None:
        self.make_clone()
        self.make("install", "PREFIX=../first prefix")
        self.make("install", "PREFIX=~/.local")
        self.make("install", "DESTDIR=../stage")
        self.make("deb", "DEB_BUILD_OPTIONS=noopt nostrip")
        self.litter = self.run("git", "status", "--short", cwd=self.clone).stdout
        (package,) = self.clone.glob("build/softband_*.deb")
        package.rename(self.folder / "package.deb")
        self.run("dpkg-deb", "--extract", "package.deb", "unpacked")
        (self.folder / "first prefix").rename(self.folder / "moved prefix")
        shutil.rmtree(self.clone)


def files_in(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()}


class Installed(FabricTest):
    shop: Workshop
    prefix: Path
    usr: Path

    @classmethod
    def setUpClass(cls) -> None:
        require("git", "dh", "lowdown", "pkg-config", "rping", "tshark", "busybox")
        cls.shop = Workshop()
        cls.addClassCleanup(cls.shop.rig.close)
        cls.shop.build()
        cls.prefix = cls.shop.folder / "moved prefix"
        cls.usr = cls.shop.folder / "unpacked/usr"

    def use(self, prefix: Path) -> None:
        self.fabric.env["PATH"] = f"{prefix}/bin:{SYSTEM_PATH}"

    def check_the_main_job(self, prefix: Path) -> None:
        self.use(prefix)
        self.assertIn("rdma-ping-2", self.fabric.execute("sh", "-ec", NEGOTIATION).stdout)
        fields = ("infiniband.cm.req.pppmtu", "infiniband.cm.rej.reason")
        rows = self.fabric.tshark(self.fabric.folder / "cm.pcap", *fields, where=" or ".join(fields))
        self.assertEqual([int("".join(row), 0) for row in rows], [5, 26, 3])
        shown = re.findall(r"^ +(\d  n1 .*)", self.fabric.softband("demo").stdout, re.MULTILINE)
        self.assertEqual(shown[:6], PACKETS)
        page = self.fabric.execute("man", "--where", "softband").stdout
        self.assertIn(f"{prefix}/share/man/man1/softband.1", page)

    def test_the_main_job_from_a_prefix(self) -> None:
        self.check_the_main_job(self.prefix)

    def test_the_main_job_from_the_package(self) -> None:
        self.check_the_main_job(self.usr)

    def check_the_testing_tools(self, prefix: Path) -> None:
        """`buffer_freed` needs the heap preload, and the static busybox the seccomp server."""
        self.use(prefix)
        self.assertNotEqual(self.fabric.execute("id", "-u").stdout, "0\n")
        buggy = self.fabric.copy(staged_build() / "bug_cancelled_read")
        careless = self.fabric.copy(staged_build() / "error_paths")
        self.fabric.execute("chmod", "+x", buggy, careless)

        check = self.fabric.softband("check", "--runs", 3, "--", buggy, "buggy", status=FOUND_ERROR)
        self.assertRegex(check.stderr, r"(?s)error: buffer_freed.* look_up +cancelled_read.c:\d+")

        job = f"""softband run --host n2 -- {careless} server unchecked &
                  softband wait n2:7174 && {careless} client || kill $!; wait $!"""
        words = ("explore", "--faults", "verb", "--", "sh", "-c", job)
        explore = self.fabric.softband(*words, status=FOUND_ERROR, timeout=BUILD_SECONDS)
        self.assertRegex(explore.stderr, r"error: crash .* point verb/n2/reg_mr/")

        lid = self.fabric.run_on("n2", "busybox", "cat", "/sys/class/infiniband/softband0/ports/1/lid")
        self.assertEqual(lid.output, "0x2\n")

    def test_check_explore_and_a_static_program_from_a_prefix(self) -> None:
        self.check_the_testing_tools(self.prefix)

    def test_check_explore_and_a_static_program_from_the_package(self) -> None:
        self.check_the_testing_tools(self.usr)

    def test_the_readme_has_all_that_it_links_to(self) -> None:
        names = set(re.findall(r"\]\((?!https?:)([^)#]+)", README))
        self.assertIn("CHANGELOG.md", names)
        self.assertLessEqual({*map(Path, names)}, files_in(self.prefix / "share/doc/softband"))
        self.assertTrue((self.usr / "share/doc/softband/CHANGELOG.md").exists())

    def test_no_file_names_the_checkout_or_the_first_prefix(self) -> None:
        files = [top / name for top in (self.prefix, self.usr) for name in files_in(top)]
        self.assertIn(b".debug_info", (self.usr / "bin/softband").read_bytes())
        mark = bytes(self.shop.folder)
        self.assertEqual([file for file in files if mark in file.read_bytes()], [])

    def test_the_checkout_stays_clean(self) -> None:
        self.assertEqual(self.shop.litter, "")

    def test_every_kind_of_prefix_gets_everything(self) -> None:
        files = files_in(self.prefix)
        self.assertIn(Path("share/bash-completion/completions/softband"), files)
        for other in ("home/.local", "stage/usr/local"):
            self.assertEqual(files_in(self.shop.folder / other), files)

    def test_uninstall_removes_ours_alone(self) -> None:
        self.fabric.execute("mkdir", "scripts")
        self.fabric.copy(ROOT / "Makefile")
        self.fabric.write("scripts/install", (ROOT / "scripts/install").read_bytes()).chmod(0o755)
        self.fabric.execute("cp", "-a", self.prefix, "a copy")
        self.fabric.write("a copy/bin/other", "")
        self.fabric.execute("make", "uninstall", "PREFIX=~/a copy")
        self.assertEqual(files_in(self.fabric.folder / "a copy"), {Path("bin/other")})
        self.assertEqual(list(self.fabric.folder.glob("a copy/**/softband")), [])
        again = self.fabric.execute("make", "uninstall", "PREFIX=a copy", status=2)
        self.assertIn("not installed", again.stderr)

    def serve_disk(self, prefix: Path) -> Path:
        self.use(prefix)
        disk = self.fabric.write("disk.img", bytes(1 << 20))
        self.fabric.up()
        self.fabric.start("softband", "srp", "serve", "--host", "n2", disk)
        self.fabric.wait_listener("n2", 5555)
        (example,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/srp-library.md").read_text(), re.DOTALL)
        self.fabric.write("example.c", example)
        return disk

    def pkg_config(self, *words: str) -> str:
        return self.fabric.execute("pkg-config", *words, "softband-srp").stdout.strip()

    def check_pkg_config(self, prefix: Path) -> None:
        """The shell reads what pkg-config prints, as under make, so a space may be quoted."""
        require("nbdkit", "nbdcopy")
        disk = self.serve_disk(prefix)
        flags, folder = self.pkg_config("--cflags", "--libs"), self.pkg_config("--variable=libdir")
        self.fabric.execute("sh", "-ec", f"cc -Wall -Werror example.c {flags} -Wl,-rpath,{folder}; ./a.out")
        self.assertEqual(disk.read_bytes()[:6], b"hello\0")
        self.assertIn("[libsoftband-srp.so.0]", self.fabric.execute("readelf", "-d", "a.out").stdout)
        plugin, preload = (self.pkg_config(f"--variable={name}") for name in ("nbdkit_plugin", "preload"))
        script = f"""test -f {preload}; nbdkit -U - {plugin} n2 --run 'nbdcopy "$uri" copy.img'"""
        self.fabric.execute("sh", "-ec", script)
        self.assertEqual((self.fabric.folder / "copy.img").read_bytes(), disk.read_bytes())

    def test_pkg_config_in_a_prefix(self) -> None:
        self.fabric.env["PKG_CONFIG_PATH"] = f"{self.prefix}/lib/pkgconfig"
        self.check_pkg_config(self.prefix)

    def test_pkg_config_in_the_package(self) -> None:
        (folder,) = self.usr.glob("lib/*/pkgconfig")
        self.fabric.env["PKG_CONFIG_PATH"] = str(folder)
        self.assertEqual(self.pkg_config("--cflags", "--libs"), "-lsoftband-srp")
        self.fabric.env["PKG_CONFIG_SYSROOT_DIR"] = str(self.usr.parent)
        self.check_pkg_config(self.usr)

    def field(self, name: str) -> str:
        return self.shop.run("dpkg-deb", "--field", "package.deb", name).stdout

    def test_the_package_has_the_version_and_names_what_is_loaded(self) -> None:
        self.use(self.usr)
        self.assertEqual(self.fabric.softband("version").stdout, f"softband {self.field('Version')}")
        for package in ("libdeflate0", "libdw1", "libc6"):
            self.assertIn(package, self.field("Depends"))

    def test_lintian_is_content(self) -> None:
        require("lintian")
        # This build keeps its symbols, to be searched for paths.
        options = ["--fail-on", "error,warning", "--suppress-tags", "unstripped-binary-or-object"]
        self.shop.run("lintian", *options, "package.deb")
