"""What an ELF file says about itself."""

from dataclasses import dataclass
from pathlib import Path

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from opforge.toolchain import accelerators

_MACHINES = {
    "EM_X86_64": "x86_64",
    "EM_AARCH64": "aarch64",
    "EM_386": "i686",
    "EM_ARM": "armv7l",
    "EM_PPC64": "ppc64le",
    "EM_S390": "s390x",
    "EM_RISCV": "riscv64",
}


@dataclass(frozen=True)
class ElfBinary:
    member: str
    path: Path
    machine: str
    soname: str
    needed: frozenset[str]
    search_path: tuple[str, ...]
    imports: frozenset[str]
    exports: frozenset[str]
    gpu_code: frozenset[str]
    """The architectures that it has code for."""


def read(folder: Path, member: str) -> ElfBinary | None:
    """None for anything but a program or shared library for a host processor."""
    path = folder / member
    with open(path, "rb") as file:
        if file.read(4) != b"\x7fELF":
            return None
        elf = ELFFile(file)
        machine = _MACHINES.get(elf["e_machine"])
        if machine is None or elf["e_type"] == "ET_REL":
            return None
        entries: dict[str, list[str]] = {"soname": [], "needed": [], "rpath": [], "runpath": []}
        imports, exports, gpu_code = set[str](), set[str](), set[str]()
        for section in elf.iter_sections():
            if isinstance(section, DynamicSection):
                for tag in section.iter_tags():
                    key = str(tag["d_tag"]).removeprefix("DT_").lower()
                    if key in entries:
                        entries[key].append(getattr(tag, key))
            elif isinstance(section, SymbolTableSection) and section["sh_type"] == "SHT_DYNSYM":
                for symbol in section.iter_symbols():
                    if symbol["st_shndx"] != "SHN_UNDEF":
                        exports.add(symbol.name)
                    elif symbol["st_info"]["bind"] != "STB_WEAK":  # a weak one may be absent
                        imports.add(symbol.name)
            for accelerator in accelerators.ALL:
                if section.name == accelerator.code_section:
                    gpu_code |= accelerator.architectures_in(section.data())
    search_paths = filter(None, entries["rpath"] + entries["runpath"])
    return ElfBinary(
        member=member,
        path=path,
        machine=machine,
        soname=next(iter(entries["soname"]), path.name),
        needed=frozenset(entries["needed"]),
        search_path=tuple(entry for joined in search_paths for entry in joined.split(":")),
        imports=frozenset(imports),
        exports=frozenset(exports),
        gpu_code=frozenset(gpu_code),
    )
