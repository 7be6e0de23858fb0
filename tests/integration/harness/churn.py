"""Seeded random changes to a tree of files."""

import os
import random
import shutil
import stat
import struct
import subprocess

NAMES = [b"a", b"b", b"c", b"with space", b"new\nline", b"\xff\xfe", "e\u0301".encode(), b"-rf",
         b"x" * 240, b"a,b:c\\d", b"..."]
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in (
    (1, 7, -1), (2, 5, 1234), (4, 5, -1), (0x10, 5, -1), (0x20, 0, -1)))


class Churn:
    """Random changes below `root`/work."""

    def __init__(self, seed, root, fifos=True):
        self.random = random.Random(seed)
        self.fifos = fifos
        self.top = os.fsencode(root) + b"/work"

    def pick(self, test=lambda mode: True):
        paths = sorted(os.path.join(parent, name) for parent, folders, files in os.walk(self.top)
                       for name in folders + files)
        paths = [path for path in paths if test(os.lstat(path).st_mode)]
        return self.random.choice(paths) if paths else None

    def vacancy(self):
        folder = self.pick(stat.S_ISDIR) if self.random.random() < 0.7 else None
        path = os.path.join(folder or self.top, self.random.choice(NAMES))
        self.remove(path)
        return path

    def remove(self, path):
        if os.path.lexists(path):
            (shutil.rmtree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)

    def write(self, path):
        with open(path, "ab") as file:
            hole = self.random.choice([0, 0, 1 << 20])
            file.truncate(file.tell() + hole)
            file.write(self.random.randbytes(self.random.choice([0, 5, 9000])))

    def link(self):
        new = self.vacancy()
        if old := self.pick(stat.S_ISREG):
            os.link(old, new)

    def rename(self):
        new, old = self.vacancy(), self.pick()
        if old and not new.startswith(old + b"/"):
            subprocess.run(["mv", "-T", old, new], check=True)

    def replace_directory(self, path):
        self.remove(path)
        os.mkdir(path)

    def step(self):
        choose = self.random.choice

        def on(test, action):
            return lambda: (path := self.pick(test)) and action(path)

        def plain(mode):
            return stat.S_ISREG(mode) or stat.S_ISDIR(mode)

        def create():
            self.write(self.vacancy())

        def make_directory():
            os.mkdir(self.vacancy())

        choose([
            create, create, create, make_directory, make_directory, self.link, self.rename,
            lambda: os.symlink(choose([b"/etc/passwd", b"../..", *NAMES]), self.vacancy()),
            lambda: self.fifos and os.mkfifo(self.vacancy()),
            on(stat.S_ISREG, self.write), on(bool, self.remove),
            on(stat.S_ISDIR, self.replace_directory),
            on(plain, lambda path: os.chmod(path, choose([0, 0o644, 0o4755, 0o2770, 0o1777]))),
            on(bool, lambda path: os.lchown(path, choose([0, 7, 3000000]), choose([0, 8]))),
            on(bool, lambda path: os.utime(path, ns=(0, self.random.getrandbits(60)),
                                           follow_symlinks=False)),
            on(plain, lambda path: os.setxattr(path, choose(["user.a", "user.b"]),
                                               self.random.randbytes(choose([1, 40])))),
            on(stat.S_ISREG, lambda path: os.setxattr(path, "security.capability", NET_RAW)),
            on(stat.S_ISDIR, lambda path: os.setxattr(path, "system.posix_acl_default", ACL)),
        ])()

    def run(self, steps):
        os.makedirs(self.top, exist_ok=True)
        for _ in range(steps):
            self.step()
