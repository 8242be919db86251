"""How the types, names and defaults of a schema are spelled in C++."""

from typing import ClassVar

from opforge.codegen.operators.schema import Argument, Schema, Type
from opforge.plan.abi import ATEN, STABLE, Abi

# Keywords, and the lower-case macros that compilers and libc define.
RESERVED_WORDS = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
    while xor xor_eq assert errno linux unix stdin stdout stderr""".split()  # noqa: SIM905
)

_PLAIN = {"int": "int64_t", "float": "double", "bool": "bool", "str": "std::string"}


class CppTypes:
    """The spellings that the two ABIs share."""

    _bases: ClassVar[dict[str, str]]

    def can_carry(self, kind: Type) -> bool:
        return kind.base in self._bases

    def value(self, kind: Type) -> str:
        """The type that owns its content: what a kernel returns."""
        spelled = _optional(self._bases[kind.base], kind.holes)
        if _is_mask(kind):
            spelled = f"std::array<bool, {kind.length}>"
        elif kind.is_list:
            spelled = f"{self._list_template(kind)}<{spelled}>"
        return _optional(spelled, kind.optional)

    def parameter(self, kind: Type) -> str:
        heavy = kind.base in ("Tensor", "Scalar", "str") or (kind.is_list and not _is_mask(kind))
        return f"const {self.value(kind)}&" if heavy else self.value(kind)

    def result(self, schema: Schema) -> str:
        types = [self.value(result.type) for result in schema.results]
        if len(types) > 1:
            return f"std::tuple<{', '.join(types)}>"
        return types[0] if types else "void"

    def _list_template(self, kind: Type) -> str:
        return "std::vector"


class _StableTypes(CppTypes):
    _bases = _PLAIN | {
        "Tensor": "torch::stable::Tensor",
        "SymInt": "int64_t",
        "ScalarType": "torch::headeronly::ScalarType",
        "Layout": "torch::headeronly::Layout",
        "MemoryFormat": "torch::headeronly::MemoryFormat",
        "Device": "torch::stable::Device",
    }


class _AtenTypes(CppTypes):
    _bases = _PLAIN | {
        "Tensor": "at::Tensor",
        "SymInt": "c10::SymInt",
        "ScalarType": "at::ScalarType",
        "Layout": "at::Layout",
        "MemoryFormat": "at::MemoryFormat",
        "Device": "at::Device",
        "Scalar": "at::Scalar",
        "Generator": "at::Generator",
    }

    def parameter(self, kind: Type) -> str:
        """ATen passes most lists and strings as views."""
        if kind.base == "str" and not kind.is_list:
            return _optional("std::string_view", kind.optional)
        if not kind.is_list or kind.holes or kind.base == "bool":
            return super().parameter(kind)
        element = self._bases[kind.base]
        if kind.optional and kind.base in ("int", "SymInt"):
            return f"at::OptionalArrayRef<{element}>"
        return _optional(f"at::ArrayRef<{element}>", kind.optional)

    def _list_template(self, kind: Type) -> str:
        return "c10::List" if kind.holes or kind.base == "bool" else "std::vector"


STABLE_TYPES, ATEN_TYPES = _StableTypes(), _AtenTypes()
TYPES: dict[Abi, CppTypes] = {STABLE: STABLE_TYPES, ATEN: ATEN_TYPES}


def name(identifier: str) -> str:
    return f"{identifier}_" if identifier in RESERVED_WORDS else identifier


def default(argument: Argument) -> str | None:
    """The default value in C++; None if it has no short spelling under both ABIs."""
    text, kind = argument.default, argument.type
    if text is None or text == "None":
        return text and "std::nullopt"
    if kind.base == "str":
        return string(text[1:-1])
    if kind.base in ("int", "SymInt", "float", "bool", "Scalar"):
        return text.lower().replace("[", "{").replace("]", "}")
    return None


def string(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("??", "?\\?")
    return f'"{escaped}"'


def _is_mask(kind: Type) -> bool:
    return kind.base == "bool" and kind.length is not None


def _optional(spelled: str, optional: bool) -> str:
    return f"std::optional<{spelled}>" if optional else spelled
