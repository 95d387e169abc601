"""The names of a C library: its prefix in a program's text, and those by which the linker tells it from any other."""

import hashlib
import re
from collections.abc import Iterable, Iterator

from kgen.codegen.wrapping import WIDTH
from kgen.errors import shorten

DEFAULT_PREFIX = "kgen"

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
    class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int
    long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
    virtual void volatile wchar_t while xor xor_eq"""
_HEADERS = """alloca assert complex cpuid ctype dirent dlfcn endian errno fcntl features fenv getopt immintrin inttypes
    iso646 libintl limits locale malloc math memory poll pthread sched semaphore setjmp signal stdalign stdarg stdatomic
    stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string strings syscall tgmath threads time uchar
    unistd wchar wctype"""
_IN_CMAKE = """all clean depend edit_cache help install preinstall rebuild_cache debug general optimized ALL_BUILD
    ZERO_CHECK INSTALL PUBLIC PRIVATE INTERFACE STATIC SHARED MODULE OBJECT IMPORTED ALIAS PROPERTIES"""
_REFUSED = {
    "is a keyword of C or C++": _KEYWORDS,
    "would hide the system's header of that name": _HEADERS,
    "would hide the system's library of that name": "c dl gcc gcc_s m rt",
    "means something else to CMake": _IN_CMAKE,
}
_LONGEST_PREFIX = 64
_DEFINITION = re.compile(r"^(?!static|typedef|extern)\w[^=;(\n]*\b(kgen_\w+)(?:\(| =)", re.MULTILINE)


def checked_prefix(prefix: object) -> str:
    """It names functions, a header on the program's include path, and a CMake target."""
    if not (isinstance(prefix, str) and prefix.isascii() and prefix.isidentifier()):
        problem = "is no C identifier, which has ASCII letters, digits and _, and no digit first"
    elif re.match("_($|[_A-Z])", prefix):
        problem = "would give names that C reserves for the compiler"
    elif len(prefix) > _LONGEST_PREFIX:
        problem = f"has more than {_LONGEST_PREFIX} characters"
    elif not (problem := next((why for why, words in _REFUSED.items() if prefix in words.split()), "")):
        return prefix
    raise ValueError(f"the prefix {shorten(prefix)} {problem}; choose another")


def tag_of(texts: Iterable[str]) -> str:
    """What ends a library's link names. Two libraries share it only if they are made of the same texts."""
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]


def defined_in(sources: Iterable[str]) -> list[str]:
    """The functions and kernel descriptors that these give the linker."""
    return [name for source in sources for name in _DEFINITION.findall(source)]


def renamings(names: Iterable[str], tag: str) -> Iterator[str]:
    for name in names:
        line = f"#define {name} {name}_{tag}"
        yield line if len(line) <= WIDTH else f"#define {name} \\\n    {name}_{tag}"
