"""Puts together, in the user's cache, the folder of headers that stands before a torch's own."""

import fnmatch
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from opforge.aten import ONLY_NAMED_OPERATORS, SUPPORT_OPTIONS
from opforge.base import files
from opforge.base.context import Environ
from opforge.base.errors import ConfigError
from opforge.cxx import includes
from opforge.inputs import state
from opforge.inputs.record import Record
from opforge.toolchain.target import Torch

FOR_OLDEST_TORCH = "-DTORCH_TARGET_VERSION=0x020a000000000000"

_HERE = Path(__file__).parent
_API = "torch/csrc/api/include/"
_SCHEMAS = "packaged/ATen/native/native_functions.yaml"
_SUPPORT_OPTIONS = (
    f"-O1 -DNDEBUG -fPIC -fvisibility=hidden {FOR_OLDEST_TORCH} -D{ONLY_NAMED_OPERATORS}"
)
_MOST_FOLDERS = 8
_HEADER_TREES = ("ATen", "c10", "THC", "torch/csrc/autograd", "torch/csrc/utils", f"{_API}torch")
_SINGLE_HEADERS = ("torch/extension.h", "torch/script.h", "torch/library.h", "torch/custom_class.h")
# No extension includes these, and they are most of torch's files.
_INTERNAL_ENDINGS = ("_ops.h", "_native.h", "_dispatch.h", "_meta.h")

# These are used as torch has them. Their code is inline, and none of it looks inside a tensor.
_TORCHS_OWN = """
    ATen/AccumulateType.h ATen/CollapseDims.h ATen/Config.h ATen/Dispatch.h ATen/Dispatch_v2.h
    ATen/NumericUtils.h ATen/OpMathType.h ATen/ceil_div.h ATen/core/Array.h ATen/core/Reduction.h
    ATen/core/TensorAccessor.h ATen/cpu/vec/* ATen/detail/FunctionTraits.h ATen/jiterator_macros.h
    ATen/cuda/ApplyGridUtils.cuh ATen/cuda/AsmUtils.cuh ATen/cuda/Atomic.cuh ATen/cuda/CUDAConfig.h
    ATen/cuda/CUDADataType.h ATen/cuda/DeviceUtils.cuh ATen/cuda/NumericLimits.cuh
    ATen/cuda/detail/IndexUtils.cuh ATen/cuda/detail/IntegerDivider.cuh
    ATen/cuda/detail/KernelUtils.h ATen/cuda/detail/TensorInfo.cuh
    ATen/native/Math.h ATen/native/SharedReduceOps.h ATen/native/cuda/DeviceSqrt.cuh
    ATen/native/cuda/KernelUtils.cuh ATen/native/cuda/block_reduce.cuh
    c10/core/MemoryFormat.h c10/core/ScalarType.h c10/cuda/CUDAMacros.h c10/cuda/CUDAMathCompat.h
    c10/cuda/impl/cuda_cmake_macros.h c10/macros/* c10/util/ArrayRef.h c10/util/BFloat16*
    c10/util/C++17.h c10/util/Deprecated.h c10/util/Float?_* c10/util/Half* c10/util/Load.h
    c10/util/MathConstants.h c10/util/Metaprogramming.h c10/util/Optional.h
    c10/util/OptionalArrayRef.h c10/util/TypeList.h c10/util/TypeSafeSignMath.h
    c10/util/TypeTraits.h c10/util/Unroll.h c10/util/accumulate.h c10/util/bit_cast.h
    c10/util/bits.h c10/util/complex* c10/util/copysign.h c10/util/floating_point_utils.h
    c10/util/generic_math.h c10/util/irange.h c10/util/llvmMathExtras.h c10/util/q*int*
    torch/version.h
""".split()  # noqa: SIM905
_IS_TORCHS_OWN = re.compile("|".join(map(fnmatch.translate, _TORCHS_OWN)))
# For any other, the first pattern that matches says which headers it comes to.
_OURS = {
    "c10/util/Exception.h": ["error.h"],
    "c10/util/StringUtil.h": ["error.h"],
    "c10/util/Logging.h": ["core.h", "logging.h"],
    "c10/util/SmallVector.h": ["small_vector.h"],
    "torch/extension.h": ["core.h", "python.h", "<torch/version.h>", "<ATen/Config.h>"],
    "torch/all.h": ["core.h", "<torch/version.h>", "<ATen/Config.h>"],
    "torch/python.h": ["core.h", "python.h"],
    "torch/csrc/utils/pybind.h": ["core.h", "python.h"],
    "ATen/Parallel.h": ["core.h", "<ATen/Config.h>"],
    "ATen/cuda/CUDAApplyUtils.cuh": [
        *("<ATen/cuda/ApplyGridUtils.cuh>", "<ATen/cuda/Atomic.cuh>", "<ATen/ceil_div.h>"),
        *("<ATen/cuda/detail/IndexUtils.cuh>", "<math.h>"),
    ],
    "THC/THCAtomics.cuh": ["<ATen/cuda/Atomic.cuh>"],
    "THC/THCDeviceUtils.cuh": ["thc.h", "<ATen/cuda/DeviceUtils.cuh>"],
    "THC/*": ["core.h", "thc.h"],
    "*/cuda/*": ["core.h", "cuda.h"],
    "*": ["core.h"],
}
_DROPPED_BY_TORCH = ("THC/THC.h", "THC/THCAtomics.cuh", "THC/THCDeviceUtils.cuh")
_OF_PYBIND11 = ("pybind11/pybind11.h", "pybind11/stl.h")
# torch's headers refuse to be read under these.
_STABLE_MACROS = ("TORCH_TARGET_VERSION", "TORCH_STABLE_ONLY")


def prepared(torch: Torch, standard: int, environ: Environ, spare: Path) -> Path:
    """Makes it unless it is there and whole. It goes below `spare` if the cache is read-only."""
    cache = files.user_cache(environ)
    parent = (cache if files.is_writable(cache) else spare) / "aten-headers"
    schemas = Path(torch.folder).with_name("torchgen") / _SCHEMAS
    sources = sorted(p for p in _HERE.rglob("*") if p.is_file() and p.suffix != ".pyc")
    inputs = [*map(str, sources), str(schemas)]
    note = parent / f"{state.fingerprint(inputs, torch.prefix)}.record"
    record = Record.load(note)
    if record is None or state.Checker().changes(record.rows):
        rows = [state.describe(state.CONTENT, path) for path in inputs]
        options = {SUPPORT_OPTIONS: f"-std=c++{standard} {_SUPPORT_OPTIONS}\n"}
        folder = _written(parent, _texts(schemas, f"{torch.prefix}/include") | options)
        rows += [
            state.describe(state.STAMP, str(path))
            for path in (folder, *folder.glob("opforge/aten/*"))
        ]
        (record := Record(folder.name, rows)).save(note)
    return parent / record.key


def _written(parent: Path, texts: dict[str, str]) -> Path:
    folder = parent / state.fingerprint(texts)
    partial = files.partial_path(folder)
    for name in {os.path.dirname(name) for name in texts}:
        (partial / name).mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (partial / name).write_text(text)
    try:
        partial.rename(folder)
    except OSError:  # another build has made it, and may be reading it
        for name, text in texts.items():
            files.write_if_changed(folder / name, text)
        shutil.rmtree(partial)
    for old in sorted(parent.glob("[!.]" * 16), key=files.mtime)[:-_MOST_FOLDERS]:
        files.remove(old)
    return folder


def _texts(schemas_file: Path, torch_headers: str) -> dict[str, str]:
    from opforge.aten import bindings, schemas

    if not schemas_file.is_file():
        raise ConfigError(f"{schemas_file} is missing", fix="reinstall torch, whose file that is")
    ours = {str(p.relative_to(_HERE / "include")): p for p in _HERE.glob("include/**/*.h")}
    ours |= {f"support/{p.name}": p for p in _HERE.glob("support/*") if p.suffix in (".h", ".cpp")}
    texts = {name: path.read_text() for name, path in sorted(ours.items())}
    needed = {*re.findall(r"\w+", includes.without_comments("".join(texts.values())))}
    texts |= bindings.render(schemas.stable_in(schemas_file), needed)
    texts["bridge.inc"] = f'R"python({(_HERE / "support/bridge.py").read_text()})python"\n'
    names = sorted({*_names_in(torch_headers), *_SINGLE_HEADERS, *_DROPPED_BY_TORCH, *_OF_PYBIND11})
    return texts | {name: _stand_in(name) for name in names}


def _names_in(torch_headers: str) -> Iterator[str]:
    for tree in _HEADER_TREES:
        for folder, _, names in os.walk(f"{torch_headers}/{tree}"):
            start = folder.removeprefix(f"{torch_headers}/").removeprefix(_API)
            yield from (f"{start}/{name}" for name in names if not name.endswith(_INTERNAL_ENDINGS))


def _stand_in(name: str) -> str:
    if _IS_TORCHS_OWN.match(name):
        hiding = "".join(f'#pragma push_macro("{m}")\n#undef {m}\n' for m in _STABLE_MACROS)
        restoring = "".join(f'#pragma pop_macro("{m}")\n' for m in _STABLE_MACROS)
        return f"{hiding}#include_next <{name}>\n{restoring}"
    if name in _OF_PYBIND11:
        return (
            "#if defined(OPFORGE_ATEN_SMALL_BINDINGS) && !defined(OPFORGE_ATEN_PYBIND11)\n"
            "#include <opforge/aten/module.h>\n"
            "#elif defined(OPFORGE_ATEN_PYBIND11) && !defined(OPFORGE_ATEN_HAS_GUARD)\n"
            f"#include <opforge/aten/casters.h>\n#else\n#include_next <{name}>\n#endif\n"
        )
    if name == "torch/torch.h":
        return (
            "#include <torch/all.h>\n#ifdef TORCH_API_INCLUDE_EXTENSION_H\n"
            "#include <torch/extension.h>\n#endif\n"
        )
    parts = next(found for pattern, found in _OURS.items() if fnmatch.fnmatchcase(name, pattern))
    return "".join(f"#include {p if p[0] == '<' else f'<opforge/aten/{p}>'}\n" for p in parts)
