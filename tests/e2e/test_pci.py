"""The adapters as PCI devices, to the programs that place work near them."""

import json
import re
from xml.etree import ElementTree

from harness import FabricTest, require

ADDRESSES = {"mlx5_0": "5b00:01:00.0", "mlx5_1": "5b00:03:00.0"}
# From a device to its address, from that to its directory by way of its bus, and then upwards.
AS_NCCL = """
import ctypes, json, os, sys
realpath = ctypes.CDLL(None).realpath
realpath.restype = ctypes.c_char_p
address = realpath(f"/sys/class/infiniband/{sys.argv[1]}/device".encode(), None).decode()[-12:]
path = realpath(f"/sys/class/pci_bus/{address[:7]}/../../{address}".encode(), None).decode()
names = "class vendor device subsystem_vendor subsystem_device numa_node max_link_speed max_link_width"
names += " ../max_link_speed ../max_link_width ../class"
found = {name: open(f"{path}/{name}").read().strip() for name in names.split()}
found["cpumap"] = open(f"/sys/devices/system/node/node{found['numa_node']}/cpumap").read()
found["local_cpus"] = open(f"{path}/local_cpus").read()
print(json.dumps({**found, "path": path, "driver": os.listdir(os.path.realpath(f"{path}/driver"))}))
"""


class Pci(FabricTest):
    def setUp(self) -> None:
        self.fabric.up("--hosts", 2, "--rails", 2, "--adapter", "connectx6")

    def test_lstopo_puts_each_device_under_its_function(self) -> None:
        require("lstopo-no-graphics")
        command = ("lstopo-no-graphics", "--whole-io", "--of", "xml")
        bare, seen = (
            {item.get("pci_busid"): item for item in ElementTree.fromstring(run.stdout).iterfind(".//*[@pci_busid]")}
            for run in (self.fabric.execute(*command), self.fabric.run_on("n2", *command))
        )
        self.assertEqual(set(seen), {*bare, *ADDRESSES.values(), "5b00:00:00.0", "5b00:02:00.0"})
        for rail, (device, address) in enumerate(ADDRESSES.items()):
            self.assertEqual({item.get("name") for item in seen[address].iterfind("object")}, {device, f"ib{rail}"})
            self.assertIn(seen[address], seen[f"5b00:0{2 * rail}:00.0"])
            self.assertRegex(seen[address].attrib["pci_type"], r"^0207 \[15b3:101b\]")
            self.assertGreater(float(seen[address].attrib["pci_link_speed"]), 15)

    def test_lspci_adds_them_to_the_machines(self) -> None:
        require("lspci")
        bare = self.fabric.execute("lspci", "-Dn").stdout.splitlines()
        seen = self.fabric.run_on("n1", "lspci", "-Dn").stdout.splitlines()
        self.assertEqual([line for line in seen if not line.startswith("5b00:")], bare)
        details = self.fabric.run_on("n1", "lspci", "-nvv", "-s", ADDRESSES["mlx5_1"])
        for words in ("0207: 15b3:101b", "Endpoint", "Width x16", "NUMA node: ", "Kernel driver in use: softband"):
            self.assertIn(words, details.stdout)

    def test_a_walk_as_nccls(self) -> None:
        require("python3")
        found = json.loads(self.fabric.run_on("n1", "python3", "-c", AS_NCCL, "mlx5_1").stdout)
        self.assertEqual(found["path"], "/sys/devices/pci5b00:02/5b00:02:00.0/5b00:03:00.0")
        self.assertEqual([found[name] for name in ("class", "../class", "vendor")], ["0x020700", "0x060400", "0x15b3"])
        self.assertEqual(found["local_cpus"], found["cpumap"])
        self.assertEqual(sorted(found["driver"]), list(ADDRESSES.values()))
        self.assertRegex(found["max_link_speed"], r"^\d+\.0 GT/s PCIe$")

    def test_ucx_has_a_system_device_for_each(self) -> None:
        require("ucx_info")
        output = self.fabric.run_on("n1", "ucx_info", "-d", env={"UCX_LOG_LEVEL": "debug"}).output
        devices = dict(re.findall(r"Device: (mlx5_\d):1\n.*\n# +System device: \1 \((\d+)\)", output))
        self.assertEqual(sorted(devices), list(ADDRESSES))
        self.assertEqual(len(set(devices.values())), 2)
        for address in ADDRESSES.values():
            self.assertIn(f"bus id {address}", output)
