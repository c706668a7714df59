"""`why` names each refusal and its device, and leaves out those that a program only probes with."""

from typing import Any

from harness import FabricTest, require, wait_until
from test_addresses import TWO_ADAPTERS


class RefusalTest(FabricTest):
    def calls(self, *steps: str, status: int = 0) -> list[str]:
        return self.fabric.run_on("n1", "attempts", *steps, status=status).stdout.split()

    def failures(self) -> Any:
        return self.fabric.why()["failures"]

    def kinds(self) -> list[str]:
        return [failure["kind"] for failure in self.failures()]


class Probes(RefusalTest):
    CASES = [
        (["inline=4096", "inline=2048"], "inline=64", "create_qp"),
        (["bind=127.11.0.2", "bind=127.11.0.3"], "bind=127.11.0.1", "bind_error"),
        (["fill"], "send", "post_recv"),
    ]

    def test_a_refusal_is_listed_until_the_program_gets_past_it(self) -> None:
        for refused, success, kind in self.CASES:
            with self.subTest(kind):
                self.fabric.up()
                *errors, last = self.calls(*refused, success)
                self.assertEqual((last, "ok" in errors, self.kinds()), ("ok", False, []))
                self.calls(*refused)
                self.calls(*refused, success)
                self.assertEqual(self.kinds(), [kind] * len(refused))
                self.fabric.softband("down")

    def test_it_is_listed_again_if_the_program_fails(self) -> None:
        for refused, success, kind in self.CASES:
            with self.subTest(kind):
                self.fabric.up()
                self.calls(*refused, success, "exit=1", status=1)
                self.assertEqual(
                    [(each["kind"], each["got_past"]) for each in self.failures()], [(kind, True)]
                )
                self.assertIn("got past this", self.fabric.why_text())
                self.fabric.softband("down")

    def test_it_is_listed_again_if_the_program_is_killed(self) -> None:
        for refused, success, kind in self.CASES[:2]:
            with self.subTest(kind):
                self.fabric.up()
                self.calls(*refused, success, "raise=9", status=-9)
                wait_until(self.failures, "the supervisor's clean-up")
                self.assertEqual(
                    [(each["kind"], each["got_past"]) for each in self.failures()], [(kind, True)]
                )
                self.fabric.softband("down")

    def test_an_earlier_success_hides_nothing(self) -> None:
        self.fabric.up()
        self.assertEqual(
            self.calls("inline=1000", "inline=1100", "inline=0"), ["ok", "EINVAL", "ok"]
        )
        self.assertEqual(self.kinds(), ["create_qp"])


class Names(RefusalTest):
    def test_a_misused_rdma_cm_call_is_named(self) -> None:
        self.fabric.up()
        self.assertEqual(
            self.calls("bind=127.11.0.1", "route", "reject"), ["ok", "EINVAL", "EINVAL"]
        )
        self.assertEqual(self.kinds(), ["rdma_resolve_route", "rdma_reject"])
        self.assertIn(
            "the ID is only bound, and the call needs a resolved address", self.fabric.why_text()
        )

    def test_the_device_is_named_where_a_host_has_several(self) -> None:
        require("rping")
        self.fabric.up(self.fabric.write("two.net", TWO_ADAPTERS))
        self.calls("pkey_index=199", "fill", "inline=4096")
        self.fabric.run_on("n1", "rping", "-c", "-I", "127.11.128.1", "-a", "n2", status=None)
        self.fabric.run_on("n2", "rping", "-c", "-a", "127.11.128.1", status=None)
        self.assertEqual(["n1/mlx5_1" in each["text"] for each in self.failures()], [True] * 5)
        self.assertNotIn("n2/", self.fabric.why_text())

    def test_a_controlled_qkey_needs_privilege(self) -> None:
        self.fabric.up()
        self.assertEqual(self.calls("qkey=0x7fffffff", "qkey=0x80010000"), ["ok", "EPERM"])
        self.assertIn("Q_Key 0x80010000 has its top bit set", self.fabric.why_text())
        self.assertEqual(
            self.fabric.softband("run", "--ipoib", "--", "attempts", "qkey=0x80010000").stdout,
            "ok\n"
        )


class Models(RefusalTest):
    def test_modify_qp_keeps_to_the_model(self) -> None:
        steps = ["pkey_index=1", "max_dest_rd_atomic=17", "max_rd_atomic=200", "alternate"]
        for adapter, outcomes, words in (
            ("default", "ok EINVAL EINVAL ok", "is 200, .* max_qp_init_rd_atom of 16"),
            ("e810", "EINVAL ok ok EOPNOTSUPP", r"pkey_index is 1, but the adapter \(Intel E810\)"),
            ("broadcom", "EINVAL ok ok EOPNOTSUPP", r"\(Broadcom.*\) has no path migration"),
        ):
            with self.subTest(adapter):
                self.fabric.up("--link", "ethernet", "--adapter", adapter)
                self.assertEqual(self.calls(*steps), outcomes.split())
                self.assertRegex(self.fabric.why_text(), words)
                self.fabric.softband("down")
