"""The ways in which a cached file goes bad."""

import os


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def zeroed(path):
    """A fifth of it, in the middle. Its size and its time stay."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(bytes(before.st_size // 5 or 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGES = (cut_short, zeroed)
