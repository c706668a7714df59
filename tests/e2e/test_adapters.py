"""Adapter models: what they report and enforce, saved ibv_devinfo files, and programs on them."""

import json
import os
import re
from itertools import zip_longest
from typing import Any

import test_stock_programs as stock
from harness import free_port, require, wait_until
from rig import Word

# Written out, so that a slip in the catalog shows: device, vendor, part, link, inline, SGEs, depth.
MODELS = {
    "default": ("softband0", 0x25342, 1, "InfiniBand", 1024, 30, 32768),
    "connectx3": ("mlx4_0", 0x2C9, 4099, "InfiniBand", 912, 32, 16351),
    "connectx6": ("mlx5_0", 0x2C9, 4123, "InfiniBand", 828, 30, 32768),
    "e810": ("irdma0", 0x8086, 5522, "Ethernet", 101, 13, 4063),
    "broadcom": ("bnxt_re0", 0x14E4, 5968, "Ethernet", 96, 6, 32768),
    "soft-roce": ("rxe0", 0xFFFFFF, 0, "Ethernet", 512, 32, 32768),
    "tavor": ("mthca0", 0x2C9, 23108, "InfiniBand", 972, 32, 32768),
    "weakest": ("softband0", 0x25342, 2, "InfiniBand", 96, 6, 4063),
}
WITHOUT_UC = ("e810", "broadcom", "weakest")
CHOSEN = list(MODELS)[1:]
CURRENT = ("connectx6", "e810", "broadcom", "soft-roce")

VENDOR_CALLS = """
import ctypes
for name in ("libibverbs.so.1", "libmlx4.so.1", "libmlx5.so.1"):
    ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
c = ctypes.CDLL(None)
c.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
c.ibv_open_device.restype = c.mlx4dv_create_qp.restype = ctypes.c_void_p
device = ctypes.c_void_p(c.ibv_get_device_list(None)[0])
context, answer = ctypes.c_void_p(c.ibv_open_device(device)), (ctypes.c_uint64 * 99)()
print(c.mlx5dv_is_supported(device) & 1, c.mlx4dv_create_qp(context, answer, answer))
print(c.mlx4dv_query_device(context, answer), c.mlx5dv_query_device(context, answer))
answer[2] = 1 << 16  # comp_mask, as a recent perftest sets it
print(c.mlx5dv_query_device(context, answer), answer[2])
"""

# Calls larger than some adapters' largest message.
STREAM = """
import socket, sys
data, port = bytes(range(251)) * 40_000, int(sys.argv[2])
if sys.argv[1] == "serve":
    listener = socket.create_server(("", port))
    print("listening", flush=True)
    stream = listener.accept()[0]
else:
    stream = socket.create_connection((sys.argv[1], port))
for turn in range(4):
    if turn % 2 == (sys.argv[1] == "serve"):
        stream.sendall(data)
    else:
        assert stream.recv(len(data), socket.MSG_WAITALL) == data
"""


def fields(devinfo: str) -> dict[str, str]:
    return dict(re.findall(r"^\t*([\w ]+):\t+(\S+)", devinfo, re.MULTILINE))


def edited(devinfo: str, **values: Word) -> str:
    for key, value in values.items():
        devinfo, count = re.subn(rf"(?m)^(\s*{key}:\s*).*", rf"\g<1>{value}", devinfo, count=1)
        assert count, key
    return devinfo


class AdapterTest(stock.StockTest):
    def restart(self, *options: Word, **more: Any) -> None:
        self.fabric.softband("down")
        self.fabric.softband("up", *options, **more)

    def devinfo(self, host: str = "n1") -> str:
        return self.fabric.run_on(host, "ibv_devinfo", "-v").stdout

    def devinfo_of(self, model: str, *options: str) -> str:
        words = ["run", "--private", "--adapter", model, *options, "ibv_devinfo", "-v"]
        return self.fabric.softband(*words).stdout

    def described(self, *name: str) -> Any:
        return json.loads(self.fabric.softband("adapters", *name, "--json").stdout)

    def refusal(self, *words: Word) -> str:
        return self.fabric.softband(*words, status=1).stderr


class Models(AdapterTest):
    def test_each_enforces_what_it_reports(self) -> None:
        self.assertEqual([model["name"] for model in self.described()["adapters"]], list(MODELS))
        for name, (device, vendor, part, link, inline, parts, depth) in MODELS.items():
            with self.subTest(name):
                self.restart("--adapter", name)
                shown = fields(self.devinfo())
                self.assertEqual((shown["hca_id"], shown["link_layer"]), (device, link))
                keys = ("vendor_id", "vendor_part_id", "max_sge", "max_qp_wr")
                self.assertEqual([int(shown[key], 0) for key in keys], [vendor, part, parts, depth])
                uc = "no-uc" if name in WITHOUT_UC else "uc"
                self.fabric.run_on("n1", "reported_limits", inline, uc)
                why, title = self.fabric.why_text(), self.described(name)["title"]
                for text in (
                    f"max_inline_data is {inline + 1}, but the adapter ({title}) has a limit on "
                    f"inline data of {inline}. `softband adapters {name}`",
                    f"max_send_wr is {depth + 1}, but the adapter ({title}) has a max_qp_wr of {depth}",
                    "ibv_query_port failed with EINVAL",
                    *([f"({title}) has no UC transport"] if name in WITHOUT_UC else []),
                ):
                    self.assertIn(text, why)

    def test_the_weakest_has_the_least_of_the_current_ones(self) -> None:
        def figures(name: str) -> dict[str, int]:
            model, shown = self.described(name), fields(self.devinfo_of(name, "--link", "ethernet"))
            reported = {k: int(v, 0) for k, v in shown.items() if re.match(r"max_(?!vl)|.*_len", k)}
            unreported = {k: model["limits"][k] for k in ("max_inline_data", "max_recv_wr", "atomic_cap")}
            return {**reported, **unreported, **model["features"], "infiniband": 0}

        weakest, others = figures("weakest"), [figures(name) for name in CURRENT]
        self.assertGreater(len(weakest), 40)
        self.assertEqual(weakest, {key: min(o.get(key, 0) for o in others) for key in weakest})

    def test_names_as_people_type_them(self) -> None:
        for typed, name in (("ConnectX-6", "connectx6"), ("SoftRoCE", "soft-roce"), ("RXE", "soft-roce")):
            self.assertEqual(self.described(typed)["name"], name)
        self.assertIn("give default, connectx3,", self.refusal("up", "--adapter", "connect"))
        text = self.fabric.softband("adapters", "broadcom").stdout
        self.assertRegex(text, r"max_qp_wr +32768 +the most that softband holds, of 65534; not confirmed")
        self.assertRegex(text, r"Lacks: .*atomics")
        for words in (["up", "--adapter", ""], ["set", "n1", "adapter="], ["adapters", ""]):
            self.assertIn("e810", self.fabric.softband("complete", "--", *words).stdout)

    def test_sysfs_the_management_agent_and_rdma_agree(self) -> None:
        require("smpquery", "rdma")
        self.fabric.up("--adapter", "connectx6")
        self.fabric.set("n2", "adapter=weakest")
        script = "cd /sys/class/infiniband/*; cat device/vendor board_id hca_type; ls ports/1/pkeys"
        script += "; smpquery -D nodeinfo 0; smpquery -D nodedesc 0; rdma dev"
        first, second = (self.fabric.run_on(h, "sh", "-c", script).stdout for h in ("n1", "n2"))
        self.assertRegex(first, r"^0x15b3\nMT_0000000594\nMT4123\n(\d+\n){128}#")
        self.assertRegex(first, r"(?s)DevId:\.+0x101b.*VendorId:\.+0x0002c9.*n1 mlx5_0.*fw 20.37.1700")
        self.assertRegex(second, r"(?s)softband\n0\n#.*PartCap:\.+1\n.*n2 softband0")

    def test_contradictions_are_refused(self) -> None:
        for options, cause in (
            (["e810", "--link", "infiniband"], "(Intel E810) has no InfiniBand port"),
            (["e810", "--sm", "none"], "are for InfiniBand, which the adapter (Intel E810) lacks"),
            (["tavor", "--link", "ethernet"], "(Mellanox Tavor) has no Ethernet port"),
            (["connectx3", "--roce", "127.0.0.1"], "has no RoCEv2 port"),
        ):
            self.assertIn(cause, self.refusal("up", "--adapter", *options))

    def test_names_that_the_user_gave_stay(self) -> None:
        adapters = [f'Ca 1 "{n}" # "{d}"\n' for n, d in enumerate(("a hca_7", "b softband0", "b softband1"))]
        self.fabric.write("net", "".join(adapters) + 'Switch 3 "s"\n[1] "0"[1]\n[2] "1"[1]\n[3] "2"[1]\n')
        for env, names in (
            ({}, ["hca_7", "mlx5_0", "mlx5_1"]),
            ({"SOFTBAND_DEVICE": "softband0"}, ["softband0", "softband0", "softband1"]),
        ):
            self.restart("net", "--adapter", "connectx6", env=env)
            hosts = self.fabric.status()["hosts"]
            self.assertEqual([device["name"] for host in hosts for device in host["devices"]], names)


class OneHost(AdapterTest):
    def test_a_fabric_mixes_them(self) -> None:
        self.fabric.up("--link", "ethernet")
        before = self.devinfo("n2")
        self.fabric.set("n1", "adapter=connectx6")
        self.fabric.set("n2", "adapter=E810")
        self.assertEqual([fields(self.devinfo(h))["hca_id"] for h in ("n1", "n2")], ["mlx5_0", "irdma0"])
        self.assertIn(
            "Adapters: connectx6 on n1, e810 on n2, default on n3 to n4\n",
            self.fabric.softband("status").stdout,
        )
        self.rping()
        self.fabric.set("n2", "adapter=default")
        self.assertEqual(self.devinfo("n2"), before)

    def test_adapters_with_no_common_roce_version_do_not_connect(self) -> None:
        self.fabric.up("--link", "ethernet", "--adapter", "e810")
        self.fabric.set("n1", "adapter=connectx3")
        client = self.fabric.run_on("n1", "rping", "-c", "-a", "n2", status=None)
        self.assertIn("RDMA_CM_EVENT_ADDR_ERROR", client.stderr)
        self.assertIn("(Mellanox ConnectX-3; Intel E810) has only RoCE v1", self.fabric.why_text())

    def test_a_refusal_changes_nothing(self) -> None:
        self.fabric.up("--partitions", self.fabric.write("p", "Default=0x7fff:ALL=full;\nA=1:n3;\n"))
        server = self.fabric.start_on("n2", "rping", "-s")
        self.fabric.wait_listener("n2", stock.CM_PORT)
        for host, words, cause in (
            ("all", ["adapter=tavor"], f"n2 while rping (pid {server.pid}) has a device open"),
            ("n1", ["adapter=e810"], "has no InfiniBand port"),
            ("n1", ["adapter=tavor", "port.mtu=4096"], "has a max_mtu of 2048"),
            ("n3", ["adapter=weakest"], "n3 is in more partitions than"),
        ):
            self.assertIn(cause, self.refusal("set", host, *words))
        self.assertIn("Adapters: default on n1 to n4\n", self.fabric.softband("status").stdout)
        server.kill()
        self.fabric.set("n2", "adapter=tavor")

    def test_a_tavor_negotiates_its_small_mtu(self) -> None:
        def mtus() -> list[int]:
            return [self.fabric.status("n2")["settings"][key] for key in ("port.mtu", "cm.mtu")]

        self.fabric.up()
        self.fabric.set("n2", "adapter=tavor")
        self.rping("-S", 2500)
        self.assertEqual(self.fabric.status("n2")["cm"]["vetoes_sent"], 1)
        self.assertIn("max_mtu of 2048", self.refusal("set", "n2/1", "port.mtu=4096"))
        self.fabric.set("n2", "port.mtu=default", "tavor_quirk=default")
        self.assertEqual(mtus(), [2048, 1024])
        self.fabric.set("n2", "adapter=default")
        self.assertEqual(mtus(), [4096, 4096])


class Files(AdapterTest):
    def test_each_model_comes_back_from_its_own_output(self) -> None:
        for name in MODELS:
            with self.subTest(name):
                saved = self.devinfo_of(name)
                self.fabric.write("saved", saved)
                if name == "default":  # a file's are lowered to what softband can hold
                    saved = edited(saved, max_pd=1 << 18, max_ah=1 << 18)
                self.assertEqual(self.devinfo_of("saved"), saved)
                self.assertEqual(self.described("saved")["base"], name)

    def test_its_limits_are_enforced(self) -> None:
        saved = edited(self.devinfo_of("e810"), hca_id="rocep1s0", max_qp_wr=500, max_sge=5, max_cqe=999)
        self.fabric.write("ours.txt", saved)
        started = self.fabric.softband("up", "--adapter", "ours.txt").stdout
        self.assertIn("rocep1s0 in ours.txt, on Ethernet; what the file does not show is from e810", started)
        (self.fabric.folder / "ours.txt").unlink()
        self.assertEqual(self.devinfo(), saved)
        self.fabric.run_on("n1", "reported_limits", 101, "no-uc")
        self.assertIn("(rocep1s0 in ours.txt) has a max_sge of 5", self.fabric.why_text())
        self.assertRegex(self.fabric.softband("adapters", "ours.txt").stdout, r"inline_data +101 +from e810")

    def test_objects_count_for_each_device_over_all_its_programs(self) -> None:
        def made(host: str) -> str:
            return self.fabric.run_on(host, "until_refused").stdout.splitlines()[0]

        self.fabric.write("f", edited(self.devinfo_of("connectx6"), max_qp=5, max_srq=3, max_cq=7))
        self.fabric.up("--adapter", "f")
        holder = self.fabric.start_on("n1", "until_refused", "hold")
        holder.wait_output("^5 QPs, 3 SRQs, 7 CQs\ndone")
        self.assertEqual([made("n1"), made("n2")], ["0 QPs, 0 SRQs, 1 CQs", "5 QPs, 3 SRQs, 7 CQs"])
        self.assertIn("(mlx5_0 in f) has reached its max_qp of 5", self.fabric.why_text())
        holder.kill()
        wait_until(lambda: not self.fabric.status()["programs"], "the programs to be cleaned up")
        self.assertEqual(made("n1"), "5 QPs, 3 SRQs, 7 CQs")

    def test_as_people_save_it(self) -> None:
        saved = self.devinfo_of("connectx6")
        down = edited(self.devinfo_of("connectx3"), state="PORT_DOWN (1)")
        matching = saved.replace("tag matching not supported", "max_ops:\t32768\n\tmax_sge:\t1")
        self.assertNotEqual(matching, saved)
        self.fabric.write("f", saved)
        expected = self.described("f")
        texts: list[str | bytes] = [
            "\ufeff" + saved.replace("\n", "\r\n"),
            saved.expandtabs().rstrip(),
            f"Last login: today\nn1:~$ ibv_devinfo -v\n```\n{saved}```\nn1:~$ ",
            re.sub(r"(?m)^", "> ", saved),
            re.sub(r"(?m)^", "2026-01-02T03:04:05.678Z ", saved),
            "".join(f"a1: {x}\na2: {y}\n" for x, y in zip_longest(saved.split("\n"), down.split("\n"))),
            saved.upper().replace("MLX5", "mlx5"),
            saved.encode("utf-16"),
            matching,
            down + saved,
            saved + edited(down, state="PORT_ACTIVE (4)"),
            saved.replace("\t\tport:", down[down.index("\t\tport:") :] + "\t\tport:", 1),
        ]
        for number, text in enumerate(texts):
            with self.subTest(number):
                self.fabric.write("f", text)
                self.assertEqual(self.described("f"), expected)
        self.fabric.write("f", down + saved)
        self.assertIn("mlx4_0, mlx5_0; FILE:DEVICE", self.fabric.softband("adapters", "f").stderr)
        self.assertEqual(self.described("f:mlx4_0")["base"], "connectx3")
        self.assertIn("has no device 'x', only mlx4_0, mlx5_0", self.refusal("adapters", "f:x"))

    def test_a_bad_one_gets_its_line_and_cause(self) -> None:
        saved = self.devinfo_of("connectx6")
        brief = self.fabric.softband("run", "--private", "ibv_devinfo").stdout
        for text, key, cause in (
            (brief, "hca_id", "with the -v"),
            ("hello\n", "hello", "no line starts with hca_id"),
            (edited(saved, max_qp_wr="32,768"), "max_qp_wr", "is '32,768', not a number"),
            (edited(saved, max_sge=0), "max_sge", "max_sge is 0"),
            (edited(saved, max_cq=1 << 40), "max_cq:", "not a number from 0 to"),
            (edited(saved, max_mtu=1500), "max_mtu", "not 256, 512"),
            (edited(saved, atomic_cap="yes"), "atomic_cap", "not ATOMIC_NONE"),
            (edited(saved, transport="iWARP (1)"), "hca_id", "speaks iWARP"),
            (edited(saved, hca_id="../x"), "hca_id", "cannot be a device's name"),
            (saved[: saved.index("max_cqe")], "hca_id", "has no line for"),
            (saved[: saved.index("gid_tbl_len")], "\tport:", "has no line for gid_tbl_len"),
        ):
            with self.subTest(cause):
                self.fabric.write("f", text)
                line = text[: text.index(key)].count("\n") + 1
                self.assertRegex(self.refusal("up", "--adapter", "f"), f"f:{line}: .*{cause}")


class Programs(AdapterTest):
    def test_vendors_own_calls_are_refused(self) -> None:
        words = ["run", "--private", "--adapter", "connectx3", "python3", "-c", VENDOR_CALLS]
        self.assertEqual(self.fabric.softband(*words).stdout, "0 None\n95 95\n0 0\n")

    def test_perftest_ucx_and_libfabric(self) -> None:
        require("ucx_perftest", "fi_pingpong", "fi_info")
        for name in CHOSEN:
            with self.subTest(name):
                self.restart("--adapter", name)
                self.converse(["ib_write_bw", "-F", "-n", 20], [], [self.server], tcp=True)
                has_srq = self.described(name)["features"]["srq"]
                self.fabric.env["UCX_TLS"] = "rc_verbs,ud_verbs:aux" if has_srq else "ud_verbs"
                # This UCX cannot tell IPv4 by a completion of theirs.
                self.fabric.env["UCX_IB_GID_INDEX"] = "0" if name in ("e810", "soft-roce") else "auto"
                ucx: list[Word] = ["ucx_perftest", "-t", "tag_lat", "-n", 20, "-w", 2, "-f", "-v"]
                client, _ = self.converse(ucx, [], [self.server], tcp=True)
                self.assertRegex(client, r"(?m)^ *20,[\d.]+,")
                port = free_port()
                command: list[Word] = ["fi_pingpong", "-p", "verbs", "-e", "msg", "-c", "-I", 5, "-S", 999]
                server = self.fabric.start_on("n2", *command, "-B", port)
                server.wait_tcp(port)
                self.fabric.run_on("n1", *command, "-P", port, "n2")
                server.finish()
                self.fabric.run_on("n1", "fi_info", "-p", "verbs")
                self.assertEqual(self.fabric.why()["failures"], [])

    def test_what_an_e810_lacks_fails_and_is_explained(self) -> None:
        require("ib_send_lat", "ib_atomic_bw")
        self.fabric.up("--adapter", "e810")
        for program, cause in (
            ("ib_send_lat", "max_inline_data is 236, but the adapter (Intel E810) has a limit on"),
            ("ib_atomic_bw", "the adapter (Intel E810) has no atomics"),
        ):
            port = free_port()
            command: list[Word] = [program, "-F", "-n", 20, "-p", port]
            self.start("n2", *command).wait_tcp(port)
            self.assertNotEqual(self.start("n1", *command, "n2").finish(None).returncode, 0)
            self.assertIn(cause, self.fabric.why_text())
        self.converse(["ib_send_lat", "-F", "-n", 20, "-I", 96], [], [self.server], tcp=True)

    def test_sdp_and_srp(self) -> None:
        require("nbdcopy")
        content = os.urandom(1 << 20)
        self.fabric.write("source", content)
        self.fabric.env["SOFTBAND_SDP_ZERO_COPY"] = "64K"
        for name in CHOSEN:
            with self.subTest(name):
                self.restart("--adapter", name)
                port = free_port()
                stream = ["python3", "-c", STREAM]
                server = self.fabric.start("softband", "run", "--sdp", "--host", "n2", *stream, "serve", port)
                server.wait_output("listening")
                self.fabric.softband("run", "--sdp", *stream, "n2", port)
                server.finish()
                self.assertEqual(self.fabric.status("n2")["cm"]["established"], 1)
                disk, socket = self.fabric.write(name, bytes(len(content))), f"{name}.socket"
                self.fabric.start("softband", "srp", "serve", "--host", "n3", disk).wait_output("^id_ext")
                nbd = self.fabric.start("softband", "srp", "nbd", "--socket", socket, "n3")
                nbd.wait_for((self.fabric.folder / socket).exists, "the socket")
                self.fabric.execute("nbdcopy", "--flush", "source", f"nbd+unix:///?socket={socket}")
                self.assertTrue(disk.read_bytes() == content)
