"""SRP over RoCEv2, with Linux at either end."""

import hashlib
import os
import re

from harness import FabricTest, Process, require
from linux import Lab, lab
from rig import staged_build

PORT = 5555
ADD_TARGET = "/sys/class/infiniband_srp/srp-rxe0-1/add_target"
FIND_DISKS = "until ls /sys/block/sdb &>/dev/null; do sleep 0.1; done"
LOG_OUT = "for port in /sys/class/srp_remote_ports/*; do echo 1 >$port/delete; done"
LINUX_TARGET = f"""set -e; modprobe -a ib_srpt target_core_file; cd /sys/kernel/config/target
    head -c 8M /dev/urandom >/dev/shm/disk
    mkdir -p core/fileio_0/disk srpt
    echo fd_dev_name=/dev/shm/disk,fd_dev_size=8388608 >core/fileio_0/disk/control
    echo 1 >core/fileio_0/disk/enable
    echo {PORT} >srpt/discovery_auth/rdma_cm_port
    gid=0x$(tr -d : </sys/class/infiniband/rxe0/ports/1/gids/0); tpg=srpt/$gid/$gid
    mkdir -p $tpg/lun/lun_0; ln -s $PWD/core/fileio_0/disk $tpg/lun/lun_0/disk
    echo 1 >$tpg/enable; echo $PWD/$tpg; tr -d : </sys/class/infiniband/rxe0/node_guid"""


class WithLinux(FabricTest):
    ordinary_user = False

    def setUp(self) -> None:
        lab().reset()
        self.guest = lab().guests[0]
        self.fabric.softband("up", "--roce", Lab.ADDRESS, launcher=lab().enter)

    def srp(self, *words: str | int) -> Process:
        return self.fabric.start("softband", "srp", *words, launcher=lab().enter)

    def script(self, text: str) -> str:
        return self.guest.run("; ".join(line.strip() for line in text.splitlines()))

    def test_linux_makes_a_file_system_on_our_target(self) -> None:
        require("mkfs.ext4", "e2fsck", "debugfs", "sg_inq", "blkdiscard")
        disk = self.fabric.write("disk", b"\xee" * (16 << 20))
        spare = self.fabric.write("spare", b"\xee" * (1 << 20))
        self.assertIn("--allow-any", self.srp("serve", "disk").finish(1).stderr)
        target = self.srp("serve", "--allow", self.guest.address, "disk", "spare")
        name = target.wait_output("^id_ext=.*")[0]

        self.addCleanup(self.guest.run, f"umount /mnt; {LOG_OUT}", None)
        report = self.script(f"""set -e; modprobe -a ib_srp sd_mod sg ext4 crc32c_generic
            echo {name},ch_count=2 >{ADD_TARGET}; {FIND_DISKS}
            disk=/dev/$(ls /sys/class/scsi_disk/*:0/device/block)
            spare=/dev/$(ls /sys/class/scsi_disk/*:1/device/block)
            cat /sys/class/scsi_disk/*:0/{{cache_type,FUA,provisioning_mode}}
            cat /sys/class/scsi_host/*/ch_count
            mkfs.ext4 -qF $disk; mount $disk /mnt; cp /bin/bash /mnt; umount /mnt
            e2fsck -fn $disk; mount $disk /mnt; cmp /bin/bash /mnt/bash
            timeout 20 {staged_build()}/softband srp serve $disk 2>&1 || true; umount /mnt
            sg_verify --ndo=512 --in=/dev/zero $spare 2>&1 || echo "no comparing: $?"
            sg_inq -p 0x83 $spare; sg_opcodes $spare; sg_modes -a $spare; sg_luns $spare
            sg_reset --device --no-escalate $spare
            blkdiscard -o 4096 -l 4096 $spare; blkdiscard -z -o 12288 -l 512 $spare
            sg_write_same --16 --lba=32 --num=2 --in=<(yes | head -c 512) --xferlen=512 $spare
            sg_raw -r 512 $spare 28 0 0 0 8 0 0 0 1 0 || true""")

        self.assertIn("is mounted or otherwise in use", report)
        self.assertIn("no comparing: 5", report)  # an illegal request
        self.assertIn("write back\n1\nunmap\n2\n", report)
        self.assertRegex(report, r"designator_type: NAA(.|\n)*Write same\(16\)(.|\n)*Caching")
        self.assertIn("Logical block address out of range", report)
        self.fabric.execute("e2fsck", "-fn", disk)
        self.fabric.execute("debugfs", "-R", "dump /bash copy", disk)
        self.fabric.execute("cmp", "copy", "/bin/bash")
        expected = bytearray(b"\xee" * (1 << 20))
        expected[4096:8192], expected[12288:12800] = bytes(4096), bytes(512)
        expected[16384:17408] = b"y\n" * 512
        self.assertTrue(spare.read_bytes() == expected)
        self.assertEqual(target.stderr, "")

    def test_our_initiator_uses_the_linux_target(self) -> None:
        require("nbdcopy")
        group, guid = self.script(LINUX_TARGET).split()
        name = f"id_ext={guid},ioc_guid={guid},dest={self.guest.address}:{PORT}"

        refusal = self.srp("nbd", "--socket", "s", name).finish(1).stderr
        found = re.search(r"reason 0x00010006: .* port ID is (0x\w{32})", refusal)
        assert found, refusal
        access = f"{group}/acls/{found[1]}/lun_0"
        self.guest.run(f"mkdir -p {access}; ln -s {group}/lun/lun_0 {access}/disk")

        for target in (name, f"{self.guest.address}:{PORT}"):
            server = self.srp("nbd", "--socket", "s", target)
            server.wait_for((self.fabric.folder / "s").exists, "the socket")
            self.fabric.execute("nbdcopy", "nbd+unix:///?socket=s", "before")
            self.assert_linux_has((self.fabric.folder / "before").read_bytes())
            content = os.urandom(4096) + bytes(1 << 20) + os.urandom((7 << 20) - 4096)
            self.fabric.write("after", content)
            self.fabric.execute("nbdcopy", "--flush", "after", "nbd+unix:///?socket=s")
            self.assert_linux_has(content)
            self.assertEqual(server.stderr, "")
            server.kill()
            (self.fabric.folder / "s").unlink()

    def assert_linux_has(self, content: bytes) -> None:
        self.assertIn(hashlib.md5(content).hexdigest(), self.guest.run("md5sum /dev/shm/disk"))
