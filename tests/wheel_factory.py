"""Small wheels around really compiled libraries, each with whatever fault a test wants."""

import base64
import hashlib
import json
import platform
import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path

MACHINE = platform.machine()
MANYLINUX = f"py3-none-manylinux_2_28_{MACHINE}"

# As the linker sees them; no torch is needed to refer to them.
OLD_SHIM = "aoti_torch_get_dim"
SHIM_OF_2_11 = "torch_from_blob"
ATEN_SYMBOL = "_ZN2at4_ops3mul4callERKNS_6TensorE"


@cache
def library(*imports, flags=(), needs=()):
    """A shared library that calls `imports` and lists the sonames in `needs`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for soname in needs:
            (folder / soname).write_bytes(library(flags=(f"-Wl,-soname,{soname}",)))
        declarations = "".join(f"void {name}(void);\n" for name in imports)
        calls = "".join(f"{name}();" for name in imports)
        (folder / "a.c").write_text(f"{declarations}void entry(void) {{ {calls} }}\n")
        command = ["cc", "-shared", "-fPIC", "-w", "a.c", "-o", "a.so", "-Wl,--no-as-needed"]
        subprocess.run([*command, *flags, *needs], cwd=folder, check=True)
        return (folder / "a.so").read_bytes()


def build_record(**changes):
    record = {
        "abi": "stable",
        "min_torch": "2.10",
        "torch": "2.13.0",
        "flags": {"USE_CUDA": False},
        "compiler": "gcc 12.2",
        "cuda": None,
        "cuda_archs": [],
        "files": ["demo/_C.so"],
    }
    return json.dumps(record | changes)


def make_wheel(
    folder, members, *, name="demo", version="1.0", tag=MANYLINUX, requires=("torch>=2.10",)
):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Python: >=3.11\n"
    members = {
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
        **members,
    }
    members = {k: v.encode() if isinstance(v, str) else v for k, v in members.items()}
    rows = [f"{member},sha256={_digest(data)},{len(data)}\n" for member, data in members.items()]
    members[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"])
    folder.mkdir(parents=True, exist_ok=True)
    return _write(folder / f"{name}-{version}-{tag}.whl", members)


def tamper(wheel, changes):
    """Replace, add or (with None) remove members, and leave RECORD as it was."""
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    return _write(wheel, {name: data for name, data in members.items() if data is not None})


def _write(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return path


def _digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
