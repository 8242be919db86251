"""The part of a library that is Python. Each library holds this text, and runs it when it must.

It does what torch's C interface cannot. It runs under any torch from 2.10, without opforge.
"""

import builtins
import contextlib
import functools
import numbers
import operator
import re
import sys
import threading
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

__builtins__ = builtins  # for the imports that torch makes from C++
Tensor = torch.Tensor
Signature = tuple[str, list[tuple[Any, ...]], str, int]
"""A function's type codes, each argument's name with perhaps its default, its doc, and a bit for
each argument that must be a tuple or a list."""

_C: Any = torch._C
# They serve only up to torch 2.13, and those releases no longer change.
to_capsule = getattr(getattr(_C, "_aoti", None), "unsafe_alloc_void_ptr_from_tensor", None)
from_capsule = getattr(getattr(_C, "_aoti", None), "alloc_tensor_by_stealing_from_void_ptr", None)
# A call from C++ passes by subclasses and modes that override Python's functions.
_as_from_cxx = _C.DisableTorchFunction

_CODES = {"Tensor": "T", "int": "i", "SymInt": "i", "float": "f", "bool": "b", "number": "S"}
_CODES |= {"str": "s", "ScalarType": "D", "Layout": "L", "MemoryFormat": "M", "Device": "V"}
_CODES |= {"Generator": "O"}
_NAMES = {"T": "torch.Tensor", "i": "int", "f": "float", "b": "bool", "S": "Number", "s": "str"}
_NAMES |= {"D": "torch.dtype", "L": "torch.layout", "M": "torch.memory_format"}
_NAMES |= {"V": "torch.device", "O": "torch.Generator"}
_RANGES = {
    code: range(-(2**bits), 2**bits) for code, bits in zip("124i", (7, 15, 31, 63), strict=True)
}
_RANGES |= {code: range(2**bits) for code, bits in zip("567u", (8, 16, 32, 64), strict=True)}
# In the order of their numbers in C++.
_ENUMS = {
    "D": "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool "
    "qint8 quint8 qint32 bfloat16 quint4x2 quint2x4 bits1x8 bits2x4 bits4x2 bits8 bits16 "
    "float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64 "
    "uint1 uint2 uint3 uint4 uint5 uint6 uint7 int1 int2 int3 int4 int5 int6 int7 "
    "float8_e8m0fnu float4_e2m1fn_x2",
    "L": "strided sparse_coo sparse_csr _mkldnn sparse_csc sparse_bsr sparse_bsc jagged",
    "M": "contiguous_format preserve_format channels_last channels_last_3d",
}
_ITERABLES = (
    "generator",
    "set",
    "frozenset",
    "map",
    "zip",
    "dict_keys",
    "dict_values",
    "dict_items",
)
_Library: Any = torch.library.Library
# Freeing one of these would take away what it has registered.
_DEFINITIONS: list[Any] = []
_KERNELS: dict[str, list[Any]] = {}


# Values


@functools.cache
def _members(code: str) -> dict[int, Any]:
    return {number: getattr(torch, name, None) for number, name in enumerate(_ENUMS[code].split())}


def assemble(code: str, number: int, real: float, imaginary: float, text: str, items: Any) -> Any:
    if code in "DLM":
        return _members(code)[number]
    if code == ":":
        return slice(*items) if items else ...
    if code == "{":
        return dict(zip(items[::2], items[1::2], strict=True))
    if code == "V":
        return torch.device(text)
    return complex(real, imaginary) if code == "c" else number % 2**64


def take_apart(value: Any) -> tuple[str, int, float, float, str, list[Any]] | None:
    """The reverse of `assemble`. None for an object that C++ can only hand on."""
    for code, kind in (("D", torch.dtype), ("L", torch.layout), ("M", torch.memory_format)):
        if isinstance(value, kind):
            (number,) = (number for number, member in _members(code).items() if member == value)
            return code, number, 0.0, 0.0, "", []
    if isinstance(value, torch.device):
        return "V", 0, 0.0, 0.0, str(value), []
    if isinstance(value, complex):
        return "c", 0, value.real, value.imag, "", []
    if isinstance(value, dict):
        return "{", 0, 0.0, 0.0, "", [part for item in value.items() for part in item]
    if isinstance(value, (tuple, list)):
        return "(", 0, 0.0, 0.0, "", [*value]
    is_unsigned = isinstance(value, int) and 2**63 <= value < 2**64
    return ("u", value - 2**64, 0.0, 0.0, "", []) if is_unsigned else None


def member(holder: Any, name: str) -> Any:
    with _as_from_cxx():
        found = getattr(holder, name)
        return found() if callable(found) else found


set_member, is_same, device = setattr, operator.is_, torch.device
default_dtype = torch.get_default_dtype
is_deterministic = torch.are_deterministic_algorithms_enabled
only_warns = torch.is_deterministic_algorithms_warn_only_enabled
count_gpus, synchronize = getattr(_C, "_cuda_getDeviceCount", lambda: 0), torch.cuda.synchronize


# Exceptions


def describe_error(error: BaseException) -> tuple[str, str]:
    name = "LinAlgError" if isinstance(error, _C._LinAlgError) else type(error).__name__
    return name, str(error)


def make_error(name: str, text: str) -> BaseException:
    kind: Any = next(getattr(m, name) for m in (builtins, torch, torch.linalg) if hasattr(m, name))

    error: BaseException = kind(_with_pythons_types(text))
    return error


def warn(texts: list[str], may_raise: bool) -> None:
    for text in texts:
        with contextlib.suppress(*() if may_raise else [Warning]):
            warnings.warn(_with_pythons_types(text), stacklevel=2)


def _with_pythons_types(text: str) -> str:
    def as_in_python(old: re.Match[str]) -> str:
        places = ["torch", *["cuda"] * (old[2] == "CUDA"), *["sparse"] * bool(old[1])]
        return ".".join([*places, f"{old[3]}Tensor"])

    pattern = r"(Sparse)?(CPU|CUDA)(Byte|Char|Double|Float|Int|Long|Short|Half)Type"
    return re.sub(pattern, as_in_python, text)


def use_cuda_device(index: int) -> None:
    with torch.cuda.device(index):
        torch.cuda.current_stream()


# Calling operators


def _overload(name: str, overload: str) -> Any:
    space, _, short = name.partition("::")
    return getattr(getattr(getattr(torch.ops, space), short), overload or "default")


def _code_of(kind: Any) -> str:
    prefix = {"OptionalType": "?", "ListType": "["}.get(kind.kind())
    return prefix + _code_of(kind.getElementType()) if prefix else _CODES.get(str(kind), "!")


@functools.cache
def _operator(description: str) -> tuple[Any, list[str], int]:
    """With the names of the arguments, and how many of them may be passed by position."""
    full_name, _, names = description.split(" ")
    name, _, overload = full_name.partition(".")
    op = _overload(name, overload)
    own = [argument.name for argument in op._schema.arguments]
    given = names.split(",") if names else own
    by_position = sum(not argument.kwarg_only for argument in op._schema.arguments)
    return op, given, by_position if given == own else 0


def is_unchanged(description: str) -> bool:
    op, names, _ = _operator(description)
    arguments = "".join(_code_of(argument.real_type) for argument in op._schema.arguments)
    results = "".join(_code_of(result.real_type) for result in op._schema.returns)
    codes = f"({arguments})" + (results if len(op._schema.returns) == 1 else f"({results})")
    own = [argument.name for argument in op._schema.arguments]
    return (codes, own) == (description.split(" ")[1], names)


def call(description: str, values: tuple[Any, ...]) -> Any:
    op, names, split = _operator(description)
    with _as_from_cxx():
        if split == len(values):
            return op(*values)
        return op(*values[:split], **dict(zip(names[split:], values[split:], strict=True)))


def call_again(description: str, values: tuple[Any, ...]) -> Any:
    """After it has failed through the C interface, which may have left a part of its effect."""
    result = call(description, values)
    if (op := _operator(description)[0])._schema.is_mutable:
        raise RuntimeError(f"{op} has failed, and may have written to its arguments")
    return result


def require_operator(name: str, overload: str) -> None:
    try:
        _overload(name, overload)
    except AttributeError:
        raise RuntimeError(f"Could not find schema for {name}.{overload}") from None


def index(tensor: Tensor, key: Any) -> Tensor:
    with _as_from_cxx():
        return Tensor.__getitem__(tensor, key)


def index_put(tensor: Tensor, key: Any, value: Any) -> None:
    with _as_from_cxx():
        Tensor.__setitem__(tensor, key, value)


def is_contiguous(tensor: Tensor, memory_format: torch.memory_format) -> bool:
    with _as_from_cxx():
        return tensor.is_contiguous(memory_format=memory_format)


def tensor(data: Any, dtype: Any, place: torch.device, requires_grad: bool, pins: bool) -> Tensor:
    with _as_from_cxx():
        return torch.tensor(
            data, dtype=dtype, device=place, requires_grad=requires_grad, pin_memory=pins
        )


def text_of(tensor: Tensor) -> str:
    """As C++ prints it."""
    script = _C.CompilationUnit("def text(x: Tensor):\n    return str(x)\n")
    with _as_from_cxx():
        return str(script.text(tensor.cpu() if tensor.is_meta else tensor))


def enter(name: str, argument: bool) -> Any:
    if name == "inference_mode":
        context = torch.inference_mode(argument)
    elif name == "below_views":
        context = _C._AutoDispatchBelowADInplaceOrView()
    else:
        context = _C._AutoDispatchBelowAutograd()
    context.__enter__()
    return context


def leave(context: Any) -> None:
    context.__exit__(None, None, None)


# Defining operators


def define(space: str, schema: str, is_inferred: bool, tags: list[str]) -> None:
    schema = schema.strip().removeprefix(f"{space}::")

    def create() -> Any:
        _DEFINITIONS.append(library := _Library(space, "FRAGMENT"))
        known = [getattr(torch.Tag, name) for name in tags]
        library.define(schema, "CONSERVATIVE" if is_inferred else "", tags=known)
        return library

    # opforge.jit sets it, since an edited library may define its operators again.
    if hook := getattr(threading.current_thread(), "opforge_define", None):
        hook(f"{space}::{schema.partition('(')[0].strip()}", (schema, is_inferred, tags), create)
    else:
        create()


def implement(space: str, name: str, key: str, kernel: Callable[..., Any]) -> None:
    """The dispatcher leaves out what equals its default, and passes some arguments by name."""
    name = name.removeprefix(f"{space}::")

    def with_all_arguments(*values: Any, **named: Any) -> Any:
        rest = _overload(f"{space}::{name.partition('.')[0]}", name.partition(".")[2])._schema
        more = (named.get(item.name, item.default_value) for item in rest.arguments[len(values) :])
        return kernel(*values, *more)

    _KERNELS.setdefault(f"{space}::{name}", []).append(library := _Library(space, "IMPL"))
    library.impl(name, with_all_arguments, key, allow_override=True)


def unregister(name: str) -> None:
    for library in _KERNELS.pop(name, ()):
        library._destroy()


# Autograd


def backward(root: Tensor, gradient: Tensor | None, retains: bool | None, creates: bool) -> None:
    torch.autograd.backward(root, gradient, retains, creates)


def increment_version(tensor: Tensor) -> None:
    with _as_from_cxx():
        if tensor.is_inference() and not torch.is_inference_mode_enabled():  # Python lets it pass
            raise RuntimeError(
                "Inplace update to inference tensor outside InferenceMode is not allowed."
                "You can make a clone to get a normal tensor before doing inplace update."
                "See https://github.com/pytorch/rfcs/pull/17 for more details."
            )
        torch.autograd.graph.increment_version(tensor)


def apply(name: str, run: Callable[[], Any], inputs: list[Tensor | None]) -> Any:
    if torch._C._are_functorch_transforms_active():
        raise RuntimeError(
            "cannot use C++ torch::autograd::Function with functorch transforms "
            "(vmap, grad, vjp, etc)"
        )
    return _function_named(name).apply(run, *inputs)


@functools.cache
def _function_named(name: str) -> Any:
    def forward(context: Any, run: Callable[[], Any], *inputs: Tensor | None) -> Any:
        result, saved, dirty, constants, materializes, context.run_backward = run()
        context.is_tensor = [item is not None for item in inputs]
        context.has_saved = bool(saved)  # or a second pass would find them freed
        context.save_for_backward(*saved)
        if dirty:
            context.mark_dirty(*dirty)
        context.mark_non_differentiable(*(item for item in constants if item is not None))
        context.set_materialize_grads(materializes)
        return tuple(result) if isinstance(result, list) else result

    def backward(context: Any, *gradients: Tensor | None) -> Any:
        pairs = zip(context.needs_input_grad[1:], context.is_tensor, strict=True)
        needed = [is_needed for is_needed, is_tensor in pairs if is_tensor]
        saved, count = context.saved_tensors if context.has_saved else (), len(context.is_tensor)
        found = context.run_backward(saved, needed, gradients)
        title = f"function torch::autograd::CppNode<{name}>"
        if len(found) < count or any(item is not None for item in found[count:]):
            raise RuntimeError(
                f"{title} returned an incorrect number of gradients "
                f"(expected {count}, got {len(found)})"
            )
        for place, is_tensor in enumerate(context.is_tensor):
            if found[place] is not None and not is_tensor:
                raise RuntimeError(
                    f"{title} returned a gradient different that is defined at position "
                    f"{place + 1}, std the corresponding forward input was not a Variable"
                )
        return None, *found[:count]

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(name, (torch.autograd.Function,), members | {"__module__": "opforge"})


# Modules


def _split(codes: str) -> list[str]:
    """The codes of each type in a row of them."""
    parts, start, depth, missing = [], 0, 0, 1
    for end, code in enumerate(codes, 1):
        depth += (code == "(") - (code == ")")
        missing += 0 if depth else {"?": 0, "[": 0, "{": 1}.get(code, -1)
        if not missing:
            parts.append(codes[start:end])
            start, missing = end, 1
    return parts


def _converted(codes: str, value: Any, is_lenient: bool) -> Any:
    """As pybind11 converts it. It raises if that would not."""
    code, rest = codes[0], codes[1:]
    if code == "[" and is_lenient and type(value).__name__ in _ITERABLES:
        value = [*value]
    is_array = hasattr(value, "__array__") and not isinstance(value, Tensor)
    is_sequence = isinstance(value, Sequence) or is_array
    if code == "?":
        return None if value is None else _converted(rest, value, is_lenient)
    if code in "[(" and is_sequence and not isinstance(value, (str, bytes)):
        kinds = _split(rest[:-1]) if code == "(" else [rest] * len(value)
        return [_converted(*pair, is_lenient) for pair in zip(kinds, value, strict=True)]
    if code in _RANGES and not isinstance(value, float):
        number = int(value) if is_lenient and hasattr(value, "__int__") else operator.index(value)
        if number in _RANGES[code]:
            return number
    elif code == "f" and (isinstance(value, float) or (is_lenient and hasattr(value, "__float__"))):
        return float(value)
    elif code == "b" and (is_lenient or type(value).__name__ in ("bool", "bool_")):
        return value.__bool__()
    elif code == "s" and isinstance(value, (str, bytes, bytearray)):
        return str(value) if isinstance(value, str) else bytes(value)
    elif code == "S" and isinstance(value, numbers.Number):
        return value.item() if hasattr(value, "item") else value
    elif code in "TDLMVO" and isinstance(value, getattr(torch, _NAMES[code][6:])):
        return value
    raise TypeError


def convert(codes: str, value: Any) -> tuple[Any] | None:
    try:
        return (_converted(codes, value, True),)
    except (TypeError, ValueError, AttributeError, RuntimeError):
        return None


def _spelled(codes: str) -> str:
    code, rest = codes[0], codes[1:]
    if code == "(":
        return f"tuple[{', '.join(map(_spelled, _split(rest[:-1])))}]" if rest != ")" else "None"
    if code in "?[":
        return f"{_spelled(rest)} | None" if code == "?" else f"list[{_spelled(rest)}]"
    return _NAMES.get(code, "int" if code in _RANGES else "dict")


def _line(signature: Signature) -> str:
    (arguments, result), declared = _split(signature[0]), signature[1]
    texts = []
    for place, codes in enumerate(_split(arguments[1:-1])):
        name, *default = declared[place] if declared else [f"arg{place}"]
        texts.append(f"{name}: {_spelled(codes)}" + "".join(f" = {item!r}" for item in default))
    return f"({', '.join(texts)}) -> {_spelled(result)}"


def document(name: str, signatures: list[Signature]) -> str:
    return "\n".join(
        f"{name}{_line(item)}\n" + f"\n{item[2]}\n" * bool(item[2]) for item in signatures
    )


def resolve(
    name: str, signatures: list[Signature], given: tuple[Any, ...], keywords: tuple[str, ...]
) -> tuple[int, list[Any]]:
    """The place of the overload that takes these arguments, and the values for it."""
    count = len(given) - len(keywords)
    for is_lenient in (False, True):
        for place, (codes, declared, _, sizes) in enumerate(signatures):
            named = dict(zip(keywords, given[count:], strict=True))
            try:
                more = [named.pop(*argument) for argument in declared[count:]]
                values = [*given[:count], *more]
                if any(
                    sizes >> i & 1 and not isinstance(v, (tuple, list))
                    for i, v in enumerate(values)
                ):
                    continue
                values = _converted(_split(codes)[0], values, is_lenient)
            except (TypeError, ValueError, AttributeError, RuntimeError, KeyError):
                continue
            if not named:
                return place, values
    lines = "".join(f"    {place}. {_line(item)}\n" for place, item in enumerate(signatures, 1))
    named_texts = [f"{key}={value!r}" for key, value in zip(keywords, given[count:], strict=True)]
    parts = [
        ", ".join(map(repr, given[:count])),
        f"kwargs: {', '.join(named_texts)}" * bool(keywords),
    ]
    raise TypeError(
        f"{name}(): incompatible function arguments. The following argument types are supported:\n"
        f"{lines}\nInvoked with: {'; '.join(filter(None, parts))}"
    )


def submodule(parent: types.ModuleType, name: str, doc: str) -> types.ModuleType:
    full_name = f"{parent.__name__}.{name}"
    module = sys.modules.setdefault(full_name, types.ModuleType(full_name, doc or None))
    setattr(parent, name, module)
    return module
