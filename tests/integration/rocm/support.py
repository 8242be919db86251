"""A stand-in for a ROCm build of torch, and readings of AMD's code in a library."""

import re
from pathlib import Path

from elftools.elf.elffile import ELFFile

from harness import make_environment, run
from opforge.toolchain.accelerators.rocm import bundles

THREE_GPUS = "gfx90a;gfx942;gfx1100"

_TORCH_HIP = "int aoti_torch_get_current_cuda_stream(int device, void** stream) { return 0; }"


def make_rocm_torch(folder, torch_python, hip):
    """A Python whose torch is the given one, but for `torch.version.hip` and two libraries."""
    python = make_environment(folder, torch_python)
    where = "import importlib.util; print(importlib.util.find_spec('torch').origin)"
    real = Path(run(python, "-c", where).stdout.strip()).parent
    torch = next(folder.glob("lib/python*/site-packages")) / "torch"
    (torch / "lib").mkdir(parents=True)
    torch.with_name("torchgen").symlink_to(real.with_name("torchgen"))
    for path in (*real.iterdir(), *(real / "lib").iterdir()):
        if path.name not in ("lib", "version.py", "__pycache__"):
            (torch / path.relative_to(real)).symlink_to(path)
    version = f"{(real / 'version.py').read_text()}\ncuda, hip = None, {hip!r}\n"
    (torch / "version.py").write_text(version)
    (folder / "shim.c").write_text(_TORCH_HIP)
    for name in ("libtorch_hip.so", "libc10_hip.so"):
        options = ("-shared", "-fPIC", f"-Wl,-soname,{name}")
        run("cc", *options, folder / "shim.c", "-o", torch / "lib" / name)
    return python


def code_objects(library):
    """Each one's architecture, and its ELF file."""
    with open(library, "rb") as file:
        return [*bundles.code_objects(ELFFile(file).get_section_by_name(".hip_fatbin").data())]


def kernels_in(library, rocm_home, scratch):
    """For each architecture and kernel, the numbers in the code object's own description of it."""
    found = {}
    for architecture, code in code_objects(library):
        (scratch / "code.elf").write_bytes(code)
        notes = run(rocm_home / "bin/llvm-readelf", "--notes", scratch / "code.elf").stdout
        for kernel in re.split(r"(?m)^  - (?=\.)", notes)[1:]:
            numbers = {key: int(n) for key, n in re.findall(r"(?m)^    \.(\w+): +(\d+)$", kernel)}
            found[architecture, re.search(r"(?m)^    \.name: +(\S+)", kernel)[1]] = numbers
    return found
