"""The instructions of each function in an object file, without what depends on its position."""

import io
import re
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from harness import run

_FUNCTION = re.compile(r"(?m)^[0-9a-f]+ <(.+)>:$")
_POSITIONS = re.compile(
    r"(?m)^\s*[0-9a-f]+:\s"  # of an instruction
    r"|\b[0-9a-f]+ <[^>]*>"  # of a jump's target, which the relocation names if it lies outside
    r"|(?<=\.LC)\d+|(?<=\.L)\d+"
    r"|(?<=\s)\.(?:text|bss|data|rodata|tbss|gcc_except_table)\S*"
    r"|^Disassembly.*|^.*\b(?:nop\w*|xchg\s+%ax,%ax)\b.*"
)
# The compilers number these within a file.
_NUMBERED = re.compile(r"\.(?:constprop|isra|part|cold|localalias)\b[.\d]*|_[0-9a-f]{8}(?=_|\b)")
_OF_A_LIBRARY = re.compile(
    r"_Z(?:T[HWhvc][n\d_]*|GV)?Z*L?N?[KVRO]*L?"
    r"(?:S[tabsiod]|2at|3c10|3fmt|5torch|6caffe2|8pybind11|9__gnu_cxx|\d+__static_initialization)"
    r"|_GLOBAL__sub_I"
)


def own_functions(file):
    """Less those of torch and of the libraries that it brings."""
    pieces = _FUNCTION.split(run("objdump", "-dr", "--no-show-raw-insn", file).stdout)
    bodies = (_NUMBERED.sub("", _POSITIONS.sub("", body)).split() for body in pieces[2::2])
    found = {}
    for name, body in (*zip(pieces[1::2], bodies, strict=True), *_kernels(file)):
        if not _OF_A_LIBRARY.match(name):
            found.setdefault(_NUMBERED.sub("", name), []).append(body)
    return {name: sorted(bodies) for name, bodies in found.items()}


def _kernels(file):
    if not file.name.endswith(".cu.o"):
        return
    with tempfile.TemporaryDirectory() as folder:
        run("cuobjdump", "-xelf", "all", file.absolute(), cwd=folder)
        for cubin in Path(folder).iterdir():
            for section in ELFFile(io.BytesIO(cubin.read_bytes())).iter_sections():
                if section.name.startswith(".text."):
                    yield f"kernel {section.name}", section.data()
