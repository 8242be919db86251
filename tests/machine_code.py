"""The machine code of a project's own functions, in an object with a section for each function."""

import io
import re
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from harness import run

_OF_A_LIBRARY = re.compile(
    r"_Z(?:T[HWhvc][n\d_]*|GV)?Z*L?N?[KVRO]*L?"
    r"(?:S[tabsiod]|2at|3c10|3fmt|5torch|6caffe2|8pybind11|9__gnu_cxx|\d+__static_initialization)"
    r"|_GLOBAL__sub_I"
)
# nvcc puts a hash of the file into the names of its private symbols.
_HASH = re.compile(r"_[0-9a-f]{8}(?=_|\b)")


def own_functions(file):
    """Each with its bytes, and with the symbols that it refers to. GPU kernels are among them."""
    found = dict(_functions(file))
    return found | (kernels(file) if file.name.endswith(".cu.o") else {})


def kernels(file):
    """Those of an object or a library."""
    with tempfile.TemporaryDirectory() as folder:
        run("cuobjdump", "-xelf", "all", file.absolute(), cwd=folder)
        cubins = sorted(Path(folder).iterdir())
        return {f"kernel {name}": code for cubin in cubins for name, code in _functions(cubin)}


def _functions(file):
    elf = ELFFile(io.BytesIO(file.read_bytes()))
    sections = {section.name: section for section in elf.iter_sections()}
    for name, section in sections.items():
        function = name.removeprefix(".text.")
        if function != name and not _OF_A_LIBRARY.match(function):
            table = sections.get(f".rela{name}")
            references = [
                (entry["r_offset"], _target(sections[".symtab"], entry))
                for entry in (table.iter_relocations() if table else ())
            ]
            yield _HASH.sub("", function), (section.data(), references)


def _target(symbols, entry):
    """A constant or a static variable has no name, only a place that depends on the others."""
    return _HASH.sub("", re.sub(r"^\.L.*", "", symbols.get_symbol(entry["r_info_sym"]).name))
