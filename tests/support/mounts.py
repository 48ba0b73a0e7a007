"""Real file systems that are unfit, full, read-only or dead.

They live in namespaces of their own, under a shell that ends when its input closes. The kernel then
kills every process there, stopped ones too, and drops the mounts, however the test ended.
"""

import contextlib
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support.needs import need, need_program

_UNSHARE = ("--mount", "--pid", "--fork", "--kill-child")

LOCKS_FAIL = """
#include <errno.h>
#include <sys/syscall.h>
long syscall(long, ...);
enum { GET_LOCK = 5, WAIT_FOR_LOCK = 7 };
int fcntl64(int file, int command, long argument) {
    if (command < GET_LOCK || command > WAIT_FOR_LOCK)
        return syscall(SYS_fcntl, file, command, argument);
    errno = EIO;
    return -1;
}
int fcntl(int file, int command, long argument) { return fcntl64(file, command, argument); }
"""
"""As on a network file system whose lock service is down."""
SYNC_HANGS = "#include <unistd.h>\nint fsync(int file) { for (;;) pause(); }"


class Mounts:
    def __init__(self, shell):
        self._shell = shell

    @property
    def prefix(self):
        """Runs a command where the mounts can be seen, in the current folder."""
        enter = [need_program("nsenter"), "--target", str(self._shell.pid), "--mount"]
        return [*enter, "env", "-C", str(Path.cwd())]

    def run(self, script, *paths):
        """`{}` in the script stands for each of `paths` in turn. Returns the script's output."""
        line = script.format(*(shlex.quote(str(Path(path).absolute())) for path in paths))
        self._shell.stdin.write(f"{{ {line}\n}} </dev/null 2>&1; printf '\\nstatus %s\\n' $?\n")
        self._shell.stdin.flush()
        output = ""
        while not (said := self._shell.stdout.readline()).startswith("status "):
            assert said, f"the shell ended: {output}"
            output += said
        assert said == "status 0\n", f"{line}: {output}"
        return output.strip()

    def tmpfs(self, folder, options="size=8m"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.run(f"mount -t tmpfs -o {options} test {{}}", folder)

    def fill(self, folder):
        self.run("! cat /dev/zero > {}", Path(folder, "filler"))

    def read_only(self, folder):
        self.run("mount --bind {0} {0} && mount -o remount,bind,ro {0}", folder)

    def fuse(self, source, folder, options=""):
        """Shows `source` at `folder` through a server, and returns its id for `signal`."""
        need(Path("/dev/fuse").exists(), "needs /dev/fuse")
        for each in (source, folder):
            Path(each).mkdir(parents=True, exist_ok=True)
        server = f"{need_program('bindfs')} -f {options} {{}} {{}} >/dev/null 2>&1 & echo $!"
        process = self.run(server, source, folder)
        mounted = f"until mountpoint -q {{}}; do kill -0 {process} || break; sleep 0.02; done"
        self.run(mounted + " && mountpoint -q {}", folder, folder)
        return process

    def without_shared_mappings(self, source, folder):
        return self.fuse(source, folder, "-o direct_io")

    def signal(self, server, name):
        self.run(f"kill -{name} {server}" + (f"; wait {server}; true" if name == "KILL" else ""))


@contextlib.contextmanager
def private_mounts():
    need(_may_mount(), "needs the right to mount")
    command = [need_program("unshare"), *_UNSHARE, "sh"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as shell:
        mounts = Mounts(shell)
        mounts.run("true")
        yield mounts


def unprivileged():
    """A prefix under which permissions hold, even for root."""
    need(sys.platform == "linux", "needs Linux")
    is_root = Path("/proc/self").stat().st_uid == 0
    return [need_program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if is_root else []


def replacing_calls(folder, source):
    """Variables under which C functions replace libc's, for faults that no local mount has."""
    library = Path(folder, "calls.so").absolute()
    command = [need_program("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    return {"LD_PRELOAD": str(library)}


@cache
def _may_mount():
    command = [need_program("unshare"), *_UNSHARE, "true"]
    return subprocess.run(command, capture_output=True).returncode == 0
