"""The compile cache: files named by a hash of all that went into them.

An entry is published by a rename and ends in a checksum of its name and content, so a reader needs
no lock and a damaged entry is a miss. Locks only keep two builders from doing the same work.
"""

import atexit
import hashlib
import os
import re
import shutil
import stat
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from kgen import locks
from kgen.log import log
from kgen.toolchain import progress

T = TypeVar("T")

LIMIT_BYTES = 512 << 20  # past it, the entries used longest ago go
_CHECKSUM_BYTES = 32
_STALE_SECONDS = 3600
_OURS = re.compile(r".*-[0-9a-f]{32}\.\w+(?P<scrap>\.lock|\.\w+\.part)?")

_fallback: dict[int, str] = {}  # by process, so that none removes its parent's


def folder() -> str:
    """Where entries lie, if that can be used."""
    root = os.environ.get("KGEN_CACHE_DIR")
    if not root:
        import platformdirs

        root = platformdirs.user_cache_dir("kgen")
    return os.path.join(os.path.abspath(os.path.expanduser(root)), "entries")


def name_for(label: str, suffix: str, *ingredients: str) -> str:
    digest = hashlib.sha256("\0".join(ingredients).encode(errors="backslashreplace")).hexdigest()
    return f"{label[:120]}-{digest[:32]}{suffix}"


def fetch(name: str, build: Callable[[], bytes], use: Callable[[str, bytes], T]) -> T:
    """`use` of the entry's path and content, after building it if it is missing."""
    for attempts_left in (2, 1, 0):
        path, content = _find(name) or _make(name, build)
        try:
            return use(path, content)
        except OSError:
            if os.path.exists(path) or not attempts_left:  # else the cache was cleared meanwhile
                raise
    raise AssertionError


def kept(name: str, make: Callable[[], bytes]) -> bytes:
    """For what is quick to make, and so goes unlocked, unlogged and unsaved where that is not possible."""
    with suppress(OSError, RuntimeError):
        if (content := read_whole(os.path.join(_usable_folder(), name))) is not None:
            return content
    content = make()
    with suppress(OSError, RuntimeError):
        publish(_usable_folder(), name, content)
    return content


def entries() -> list[os.DirEntry[str]]:
    """The files that kgen made, with locks and half-written ones."""
    try:
        return [entry for entry in os.scandir(folder()) if _OURS.fullmatch(entry.name)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def clear() -> int:
    """Removes all entries and returns how many there were. Running programs keep what they loaded."""
    found = entries()
    for entry in found:
        with suppress(FileNotFoundError):
            os.remove(entry.path)
    return sum(not is_scrap(entry) for entry in found)


def is_scrap(entry: os.DirEntry[str]) -> bool:
    return entry.name.endswith((".lock", ".part"))


def check_usable(path: str) -> None:
    """Raises unless this user alone can put files in `path`, or replace it, and they can be run from there."""
    if os.statvfs(path).f_flag & getattr(os, "ST_NOEXEC", 0):
        raise PermissionError(f"{path} is on a disk that is mounted noexec")
    for place, is_parent in ((path, False), (os.path.dirname(path), True)):
        status = os.stat(place)
        is_shared = status.st_mode & 0o022 and not (is_parent and status.st_mode & stat.S_ISVTX)
        if is_shared or status.st_uid not in (os.geteuid(), 0):
            raise PermissionError(f"other users can write to {place}; make it yours and `chmod go-w` it")


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def read_whole(path: str) -> bytes | None:
    """The content of a published file, unless it has been damaged or renamed."""
    with open(path, "rb") as file:
        stored = file.read()
    content = stored[:-_CHECKSUM_BYTES]
    return content if stored[-_CHECKSUM_BYTES:] == _checksum(os.path.basename(path), content) else None


def _find(name: str) -> tuple[str, bytes] | None:
    for place in (folder, *([_private_folder] if os.getpid() in _fallback else [])):
        with suppress(OSError, RuntimeError):
            path = os.path.join(place(), name)
            check_usable(os.path.dirname(path))
            if (content := read_whole(path)) is not None:
                with suppress(OSError):
                    os.utime(path)
                log(f"found {path}")
                return path, content
    return None


def _make(name: str, build: Callable[[], bytes]) -> tuple[str, bytes]:
    with _locked(name):
        if found := _find(name):
            return found
        started = time.perf_counter()
        with progress.compiling(name.rpartition("-")[0]):
            content = build()
        log(f"built {name} in {time.perf_counter() - started:.2f} s")
        try:
            path = publish(_usable_folder(), name, content)
            _evict(keep=name)
        except (OSError, RuntimeError) as error:
            path = publish(_private_folder(error), name, content)
        return path, content


def _usable_folder() -> str:
    path = folder()
    if path.startswith(os.path.abspath("~")):
        raise RuntimeError("there is no home folder")
    for place in (os.path.dirname(path), path):
        os.makedirs(place, mode=0o700, exist_ok=True)
    check_usable(path)
    return path


def _private_folder(reason: Exception | None = None) -> str:
    """A temporary folder that lasts as long as the process."""
    import tempfile

    process = os.getpid()
    if process not in _fallback:
        made = tempfile.mkdtemp(prefix="kgen-cache-")
        atexit.register(lambda: shutil.rmtree(made, ignore_errors=True) if os.getpid() == process else None)
        if _fallback.setdefault(process, made) == made and len(_fallback) == 1:
            advice = "kernels are compiled anew in every run; set KGEN_CACHE_DIR to a folder of your own"
            warnings.warn(f"kgen cannot use its cache ({reason}), so {advice}", RuntimeWarning, stacklevel=2)
    return _fallback[process]


@contextmanager
def _locked(name: str) -> Iterator[None]:
    """Goes ahead without the lock if it cannot be had: that only costs a second build."""
    with ExitStack() as stack:
        with suppress(OSError, RuntimeError):
            path = os.path.join(_usable_folder(), f"{name}.lock")
            stack.enter_context(locks.locked(path, os.O_RDWR | os.O_CREAT, locks.PATIENCE_SECONDS))
        yield


def publish(place: str, name: str, content: bytes, mode: int = 0o600) -> str:
    path = os.path.join(place, name)
    for attempts_left in (2, 1, 0):
        part = f"{path}.{os.urandom(6).hex()}.part"
        try:
            with open(os.open(part, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content + _checksum(name, content))
            os.replace(part, path)
            break
        except FileNotFoundError:  # the cache was cleared meanwhile
            if not attempts_left:
                raise
        finally:
            with suppress(OSError):
                os.remove(part)
    return path


def _evict(keep: str) -> None:
    dated = []
    for entry in entries():
        with suppress(FileNotFoundError):
            dated.append((entry.stat().st_mtime, entry.stat().st_size, entry))
    total = 0
    for used, size, entry in sorted(dated, key=lambda item: -item[0]):
        total += size
        unwanted = time.time() - used > _STALE_SECONDS if is_scrap(entry) else total > LIMIT_BYTES
        if unwanted and entry.name != keep:
            with suppress(OSError):
                os.remove(entry.path)
