"""A user's program that is built with a sanitizer, on the ordinary build of softband."""

from harness import ROOT, FabricTest, require

PROGRAMS = ROOT / "tests/programs"
MISTAKES = {"address": ("overflow", "heap-buffer-overflow"), "thread": ("race", "data race")}


class Sanitizers(FabricTest):
    def check(self, compiler: str, sanitizer: str) -> None:
        """It has nothing to say about us, and still finds the program's own mistake."""
        require(compiler)
        for header in PROGRAMS.glob("*.h"):
            self.fabric.copy(header)
        source = self.fabric.copy(PROGRAMS / "sanitized.c")
        flags = [f"-fsanitize={sanitizer}", "-D_GNU_SOURCE", "-no-pie"]
        self.fabric.execute(compiler, *flags, source, "-libverbs", "-lrdmacm")
        self.fabric.env["TSAN_OPTIONS"] = "atexit_sleep_ms=0"
        self.assertEqual(self.fabric.run_on("n1", "./a.out").output, "")
        mistake, report = MISTAKES[sanitizer]
        run = self.fabric.run_on("n1", "./a.out", mistake, status=None)
        self.assertRegex(run.stderr, f"SUMMARY: .*{report}.* in scribble")

    def test_asan_of_gcc_whose_runtime_is_shared(self) -> None:
        self.check("gcc", "address")

    def test_asan_of_clang_whose_runtime_is_static(self) -> None:
        self.check("clang", "address")

    def test_tsan_of_gcc(self) -> None:
        self.check("gcc", "thread")

    def test_tsan_of_clang(self) -> None:
        self.check("clang", "thread")
