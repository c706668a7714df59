"""What scripts find when they look around the machine before they open a device."""

import json
import re
from typing import Any

from harness import FabricTest, free_port, require

DEVICE = "/sys/class/infiniband/mlx5_0"
PARENT = "/sys/devices/pci5b00:00/5b00:00:00.0/5b00:01:00.0"
TWO_ADAPTERS = """
Switch 3 "sw"
[1] "a"[1]
[2] "b"[1]
[3] "b"[2]

Hca 1 "a" # "box qib0"
Hca 2 "b" # "box qib1"
"""
FROM_LIBC = """
import ctypes, fcntl, json, socket, struct
def ask(code):
    return fcntl.ioctl(socket.socket(), code, struct.pack("40s", b"ib0"))
libc, found = ctypes.CDLL(None), ctypes.c_void_p()
glob = ctypes.create_string_buffer(128)
libc.glob(b"/sys/class/*/ib?/mtu", 0, None, glob)
count = libc.scandir(b"/sys/class/net", ctypes.byref(found), None, libc.alphasort)
entries = ctypes.cast(found, ctypes.POINTER(ctypes.c_void_p))
print(json.dumps({
    "index": [socket.if_nametoindex("ib0"), struct.unpack_from("i", ask(0x8933), 16)[0],
              *(index for index, name in socket.if_nameindex() if name == "ib0")],
    "address": socket.inet_ntoa(ask(0x8915)[20:24]),
    "mtu": struct.unpack_from("i", ask(0x8921), 16)[0],
    "globbed": struct.unpack_from("N", glob)[0],
    "scanned": [ctypes.string_at(entries[i] + 19).decode() for i in range(count)],
}))
"""


class Looking(FabricTest):
    def sh(self, script: str, host: str = "n2") -> list[str]:
        return self.fabric.run_on(host, "bash", "-ec", script).stdout.splitlines()

    def json(self, command: str) -> Any:
        return json.loads("".join(self.sh(command)))

    def up(self, *words: Any) -> None:
        self.fabric.softband("up", *words, env={"SOFTBAND_DEVICE": "mlx5_0"})


class Paths(Looking):
    def setUp(self) -> None:
        self.up()

    def test_links_and_parents_are_linuxs(self) -> None:
        script = f"""
            readlink {DEVICE}; realpath {DEVICE}/device; ls {DEVICE}/device/net
            realpath -P {DEVICE}/../..; cat {DEVICE}/../../numa_node
            cat {DEVICE}/ports/1/gid_attrs/ndevs/0; stat -c %F /dev/infiniband/uverbs0"""
        link = f"../..{PARENT.removeprefix('/sys')}/infiniband/mlx5_0"
        self.assertEqual(
            self.sh(script), [link, PARENT, "ib0", PARENT, "0", "ib0", "character special file"]
        )

    def test_every_spelling_leads_to_the_same_file(self) -> None:
        script = """
            cat //sys/./class//infiniband/mlx5_0/node_desc /sys/class/net/../infiniband/*/node_desc
            cat /sys/class/net/*/device/infiniband/*/node_desc /sys/cl*/inf*d/*/node_desc
            cd /; cat sys/class/infiniband/mlx5_0/node_desc
            cd /sys/class; cat infiniband/mlx5_0/node_desc
            cd net/ib0/device; cat infiniband/mlx5_0/node_desc
            find /sys/devices -name node_desc -exec cat {} +"""
        self.assertEqual(self.sh(script), ["n2 mlx5_0"] * 8)

    def test_a_path_may_climb_out_of_any_directory_as_in_linux(self) -> None:
        (self.fabric.folder / "link").symlink_to("/usr")
        rest = "sys/class/infiniband/mlx5_0/node_desc"
        script = f"""
            cat /usr/../{rest} /proc/../{rest} {self.fabric.folder}/link/../{rest}
            stat -c %F /usr/../dev/infiniband/uverbs0
            ls /usr/../sys/class //sys/class | grep -cx infiniband
            test -e /missing/../{rest} || test -e /etc/passwd/../../{rest} || echo none"""
        self.assertEqual(
            self.sh(script), [*["n2 mlx5_0"] * 3, "character special file", "2", "none"]
        )

    def test_the_machines_directories_keep_their_entries_and_gain_ours(self) -> None:
        require("python3")
        bare = self.fabric.execute("ls", "-a", "/sys/class/net").stdout.split()
        self.assertEqual(self.sh("ls -a /sys/class/net"), sorted([*bare, "ib0"]))
        found = self.json(f"python3 {self.fabric.write('ask.py', FROM_LIBC)}")
        self.assertEqual((found["scanned"], found["globbed"]), (sorted([*bare, "ib0"]), 1))

    def test_a_child_of_vfork_can_be_the_first_to_look(self) -> None:
        require("python3")
        start = f"import subprocess; subprocess.run(['cat', 'node_desc'], cwd='{DEVICE}')"
        self.assertEqual(self.sh(f'python3 -c "{start}"'), ["n2 mlx5_0"])

    def test_a_working_directory_in_sysfs_stays_fresh_and_read_only(self) -> None:
        script = f"""
            cd {DEVICE}/ports/1; /bin/pwd; cat state
            softband fault port-down n2 >/dev/null; cat state
            echo 1 >lid || echo refused; ls -d ../../../../../../../../../proc"""
        folder = f"{PARENT}/infiniband/mlx5_0/ports/1"
        self.assertEqual(self.sh(script)[:4], [folder, "4: ACTIVE", "1: DOWN", "refused"])


class Tools(Looking):
    def assert_all_agree(self, link_layer: str, gids: int) -> None:
        require("ibv_devinfo", "rdma", "ip", "python3")
        info = dict(re.findall(r"(\w+):\s+(\S+)", "\n".join(self.sh("ibv_devinfo"))))
        (link,), (device,) = self.json("rdma -j link"), self.json("rdma -j dev")
        (ip,) = self.json("ip -j address show dev ib0")
        libc = self.json(f"python3 {self.fabric.write('ask.py', FROM_LIBC)}")
        index, mtu, address = self.sh("cd /sys/class/net/ib0; cat ifindex mtu address")

        self.assertEqual((info["hca_id"], info["link_layer"]), ("mlx5_0", link_layer))
        self.assertEqual((link["ifname"], link["port"], link["netdev"]), ("mlx5_0", 1, "ib0"))
        self.assertEqual(f"PORT_{link['state']}", info["state"])
        self.assertEqual(link.get("lid", 0), int(info["port_lid"]))
        self.assertEqual(device["node_guid"], info["node_guid"])
        self.assertEqual(self.sh("ibdev2netdev"), ["mlx5_0 port 1 ==> ib0 (Up)"])
        self.assertEqual(self.sh("show_gids")[-1], f"n_gids_found={gids}")
        self.assertEqual([ip["ifindex"], *libc["index"]], [int(index)] * 4)
        self.assertEqual((ip["mtu"], libc["mtu"], ip["address"]), (int(mtu), int(mtu), address))
        self.assertEqual([ip["addr_info"][0]["local"], libc["address"]], ["127.11.0.2"] * 2)

        self.fabric.softband("fault", "port-down", "n2")
        self.assertEqual(self.sh("ibdev2netdev"), ["mlx5_0 port 1 ==> ib0 (Down)"])
        self.assertEqual(self.json("rdma -j link")[0]["state"], "DOWN")
        self.assertEqual(self.json("ip -j link show ib0")[0]["operstate"], "DOWN")

    def test_on_infiniband(self) -> None:
        self.up()
        self.assert_all_agree("InfiniBand", gids=1)

    def test_on_ethernet(self) -> None:
        self.up("--link", "ethernet")
        gid = "0000:0000:0000:0000:0000:ffff:7f0b:0002"
        row = self.sh("show_gids mlx5_0")[2 + 3].split()
        self.assertEqual(row, ["mlx5_0", "1", "3", gid, "127.11.0.2", "v2", "ib0"])
        self.assert_all_agree("Ethernet", gids=6)

    def test_ip_still_shows_the_machines_own(self) -> None:
        require("ip")
        self.up()
        bare = self.fabric.execute("ip", "-br", "address").stdout.splitlines()
        *theirs, ours = self.sh("ip -br address")
        self.assertEqual((theirs, ours.split()), (bare, ["ib0", "UP", "127.11.0.2/16"]))
        veths = self.fabric.execute("ip", "link", "show", "type", "veth").stdout
        self.assertEqual(self.sh("ip link show type veth"), veths.splitlines())
        self.assertEqual(self.sh("ip link show ib7 2>&1 || true"), ['Device "ib7" does not exist.'])

    def test_names_count_on_for_a_hosts_further_devices(self) -> None:
        require("rdma")
        self.up(self.fabric.write("net", TWO_ADAPTERS))
        ports = ["mlx5_0 port 1 ==> ib0", "mlx5_1 port 1 ==> ib1", "mlx5_1 port 2 ==> ib2"]
        self.assertEqual(self.sh("ibdev2netdev", "box"), [f"{port} (Up)" for port in ports])
        self.assertIn("netdev ib2", self.sh("rdma link show mlx5_1/2", "box")[0])

    def test_a_name_that_no_device_can_have_is_refused(self) -> None:
        run = self.fabric.run_on("n1", "true", env={"SOFTBAND_DEVICE": "../x"}, status=125)
        self.assertIn("a device cannot be named '../x'", run.stderr)

    def test_a_list_longer_than_a_datagram(self) -> None:
        require("rdma", "ib_send_bw")
        self.up()
        self.fabric.softband("fault", "delay=10s", "--match", "send")
        port = free_port()
        bandwidth = ("ib_send_bw", "-F", "-e", "-q", 300, "-s", 8, "-t", 1, "-r", 2, "-p", port)
        self.fabric.start_on("n2", *bandwidth).wait_tcp(port)
        client = self.fabric.start_on("n1", *bandwidth, "n2")
        client.wait_for(lambda: self.json("rdma -j resource")[0]["qp"] == 300, "all its QPs")
        self.assertEqual(len({qp["lqpn"] for qp in self.json("rdma -j resource show qp")}), 300)

    def test_rdma_resource_shows_the_hosts_own_programs(self) -> None:
        require("rdma", "rping")
        self.up()
        self.fabric.softband("fault", "delay=10s", "--match", "read")
        server = self.fabric.start_on("n2", "rping", "-s")
        self.fabric.wait_listener("n2", 7174)
        (listener,) = self.json("rdma -j resource show cm_id")
        self.assertEqual((listener["state"], listener["src-addr"]), ("LISTEN", "0.0.0.0:7174"))
        client = self.fabric.start_on("n1", "rping", "-c", "-a", "n2")
        client.wait_for(lambda: "RTS" in "".join(self.sh("rdma resource show qp")), "a connection")

        (qp,), (summary,) = self.json("rdma -j resource show qp"), self.json("rdma -j resource")

        self.assertEqual((qp["type"], qp["pid"], qp["comm"]), ("RC", server.pid, "rping"))
        self.assertEqual([summary[key] for key in ("pd", "cq", "qp", "cm_id")], [1, 1, 1, 2])
        self.assertEqual(len(self.json("rdma -j resource show mr")), summary["mr"])
        self.assertEqual([cq["users"] for cq in self.json("rdma -j resource show cq")], [2])
        server.kill()
        self.assertEqual(self.json("rdma -j resource")[0]["qp"], 0)
