"""The NVMe over Fabrics example against the kernel's own host and target, `nvme-rdma` and `nvmet-rdma`."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from verbena.models.spec.nvme import PORT
from verbena.sim.examples.nvme import Disk, Host, NvmeError, Target
from verbena.sim.examples.nvme.common import NQN
from verbena.sim.interop.checks import expect
from verbena.sim.interop.linux.ends import pattern
from verbena.sim.interop.linux.scene import TIMERS, Scene
from verbena.sim.interop.programs import ProgramError

MODULES = ("nvme_rdma", "nvmet_rdma")

_DISK_BYTES = 1 << 18
_WRITES = ((4096, 4096), (16_384, 81_920))
"""Offsets and lengths. The first fits in its command's capsule, and the second does not."""
_COUNTING = f"seq 99999 | head -c {_DISK_BYTES}"
_COUNTED = "".join(f"{number}\n" for number in range(1, 100_000)).encode()[:_DISK_BYTES]
"""What that prints, so that both ends know it without its being sent."""
_CONFIG = "/sys/kernel/config"
_SUBSYSTEM, _DOOR = f"{_CONFIG}/nvmet/subsystems/{NQN}", f"{_CONFIG}/nvmet/ports/1"
_DEVICE, _CONTROLLER = "/dev/nvme0n1", "/sys/class/nvme/nvme0"
_LONGEST_NS = 20e6


def run(scene: Scene) -> str:
    try:
        (_be_host if scene.leads else _be_target)(scene)
    except NvmeError as error:
        raise ProgramError(str(error)) from None
    written = sum(length for _, length in _WRITES)
    return f"connected, {_DISK_BYTES:,} bytes read and {written:,} written, and disconnected"


def _be_host(scene: Scene) -> None:
    shell, address = scene.machine.terminals[0], scene.network.theirs
    _offer_a_disk(scene)
    run_until = partial(scene.wait, otherwise="Linux's target has not answered")
    with Host(scene.node, address, run_until, keep_alive_ms=60_000, **TIMERS) as host:
        size, due = host.block_size, bytearray(_COUNTED)
        expect((host.model, host.blocks * size) == ("Linux", _DISK_BYTES), "another disk was identified")
        for offset, length in _WRITES:
            due[offset : offset + length] = data = pattern(offset, length).tobytes()
            host.write(offset // size, data)
        host.flush()
        host.keep_alive()
        expect(host.read(0, host.blocks) == due, "other data was read than the disk should hold")
    _compare(shell.run("sha256sum /tmp/disk"), due, "Linux's file")


def _offer_a_disk(scene: Scene) -> None:
    shell, address = scene.machine.terminals[0], scene.network.theirs
    space, link = f"{_SUBSYSTEM}/namespaces/1", f"{_DOOR}/subsystems/{NQN}"
    settings = {
        f"{_SUBSYSTEM}/attr_allow_any_host": 1,
        f"{space}/device_path": "/tmp/disk",
        f"{space}/buffered_io": 1,
        f"{space}/enable": 1,
        f"{_DOOR}/addr_trtype": "rdma",
        f"{_DOOR}/addr_adrfam": "ipv6" if ":" in address else "ipv4",
        f"{_DOOR}/addr_traddr": address,
        f"{_DOOR}/addr_trsvcid": PORT,
    }
    shell.run(f"{_COUNTING} >/tmp/disk && mount -t configfs config {_CONFIG} && mkdir -p {space} {_DOOR}")
    scene.stack.callback(shell.run, f"rm -f {link} && rmdir {_DOOR} {space} {_SUBSYSTEM} && umount {_CONFIG}")
    shell.run(" && ".join(f"echo {value} >{path}" for path, value in settings.items()))
    shell.run(f"ln -s {_SUBSYSTEM} {link}")


def _be_target(scene: Scene) -> None:
    path = Path(scene.stack.enter_context(TemporaryDirectory()), "disk")
    path.write_bytes(due := bytearray(pattern(0, _DISK_BYTES).tobytes()))
    disk = scene.stack.enter_context(Disk(path))
    run_until = partial(scene.wait, otherwise="Linux's host has not gone on")
    shell = _served(scene, scene.stack.enter_context(Target(scene.node, disk, run_until)))
    options = f"transport=rdma,traddr={scene.network.ours},trsvcid={PORT},nqn={NQN},queue_size=16"
    shell(f"echo {options} >/dev/nvme-fabrics")
    try:
        model, sectors = shell(
            f"until [ -b {_DEVICE} ]; do usleep 10000; done; cat {_CONTROLLER}/model /sys/block/nvme0n1/size"
        )
        expect((model.strip(), int(sectors)) == ("Verbena example disk", disk.blocks), f"Linux found {model}")
        shell(f"{_COUNTING} >/tmp/disk")
        for offset, length in _WRITES:
            due[offset : offset + length] = _COUNTED[:length]
            place = f"bs={length} count=1 seek={offset} oflag=direct oflag=seek_bytes"
            shell(f"dd if=/tmp/disk of={_DEVICE} {place} conv=fsync status=none")
        read = shell(f"dd if={_DEVICE} bs={_DISK_BYTES} iflag=direct status=none | sha256sum")
    finally:
        shell(f"echo 1 >{_CONTROLLER}/delete_controller")
    _compare(read, due, "what Linux has read")
    expect(path.read_bytes() == due, "the target's file holds other data than Linux has written")


def _served(scene: Scene, target: Target) -> Callable[[str], list[str]]:
    """Runs a command in the guest, with the target at work meanwhile."""
    shell, clock = scene.machine.terminals[0], scene.node._clock

    def run(command: str) -> list[str]:
        # Keep-alives count as progress for the target, so its own waits would never give up.
        deadline_ns = clock.now_ns + _LONGEST_NS
        with shell.running(command):
            target.serve_until(lambda: shell.status is not None or clock.now_ns > deadline_ns)
            return shell.finish()

    return run


def _compare(lines: list[str], due: bytearray, what: str) -> None:
    expect(lines[0].startswith(sha256(due).hexdigest()), f"{what} is not what the disk should hold")
