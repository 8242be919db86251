"""Writes the C++ functions and methods of ATen's operators, with the signatures that ATen has.

Each is a template whose body is looked at only when a file calls it.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from opforge.aten import NAMED_OPERATOR, ONLY_NAMED_OPERATORS, OPTIONAL_OPERATORS
from opforge.aten.schemas import AtenOperator, OperatorArgument

# For each type of a schema: its code in value.h, and its C++ type.
_TYPES = {
    "Tensor": ("T", "Tensor"),
    "int": ("i", "int64_t"),
    "SymInt": ("i", "int64_t"),
    "float": ("f", "double"),
    "bool": ("b", "bool"),
    "str": ("s", "std::string_view"),
    "Scalar": ("S", "Scalar"),
    "ScalarType": ("D", "ScalarType"),
    "Layout": ("L", "Layout"),
    "MemoryFormat": ("M", "MemoryFormat"),
    "Device": ("V", "Device"),
    "Generator": ("O", "Generator"),
}
_TYPE = re.compile(
    r"(?P<base>\w+)(?P<holes>\?(?=\[))?(?P<list>\[(?P<size>\d*)\])?(?P<optional>\?)?"
)
_DEFAULTS = {
    "True": "true",
    "False": "false",
    "None": "::std::nullopt",
    "Mean": "Reduction::Mean",
    "long": "kLong",
    "contiguous_format": "MemoryFormat::Contiguous",
}
_OPTIONS = {
    "dtype": "options.scalar_type_opt()",
    "layout": "options.layout_opt()",
    "device": "options.device_opt()",
    "pin_memory": "options.pinned_memory_opt()",
}
# tensor.h has these itself.
_WRITTEN_BY_HAND = frozenset(
    [
        "contiguous",
        "data",
        "dim",
        "get_device",
        "is_complex",
        "is_contiguous",
        "is_floating_point",
        "item",
        "numel",
        "requires_grad_",
        "size",
        "storage_offset",
        "stride",
    ]
)
_NOT_OFFERED = re.compile(r"sym_|_backward$")  # their signatures in C++ are not the schemas'
_TEMPLATE = "template <class Via = opforge::aten::Dispatch> decltype(auto)"


class _Parameter(NamedTuple):
    type: str
    name: str
    default: str | None


class _Binding(NamedTuple):
    name: str
    parameters: list[_Parameter]
    body: str

    def text(self, suffix: str = "") -> str:
        """C++ allows defaults only at the end."""
        required = [place for place, item in enumerate(self.parameters) if item.default is None]
        texts = (
            f"{item.type} {item.name}" + f" = {item.default}" * (place > max(required, default=-1))
            for place, item in enumerate(self.parameters)
        )
        return f"{_TEMPLATE} {self.name}({', '.join(texts)}){suffix} {{ {self.body} }}\n"


def offered(operators: Iterable[AtenOperator]) -> list[AtenOperator]:
    generated = (item for item in operators if item.name not in _WRITTEN_BY_HAND)
    return [item for item in generated if _is_known(item) and not _NOT_OFFERED.match(item.name)]


def render(operators: Iterable[AtenOperator], needed: Collection[str]) -> dict[str, str]:
    """The text of each generated file. No source can do without the names in `needed`."""
    chosen = offered(operators)
    functions = _distinct(b for item in chosen if item.is_function for b in _bindings(item, False))
    methods = _distinct(b for item in chosen if item.is_method for b in _bindings(item, True))
    with_options = {item.name for item in functions if _has_options(item)}
    factories = [_factory(item) for item in functions if item.name in with_options]
    optional = {item.name for item in (*functions, *methods) if item.name not in needed}
    return {
        "opforge/aten/functions.inc": "".join(_texts(functions, "", optional)),
        "opforge/aten/methods.inc": "".join(_texts(methods, " const", optional)),
        "opforge/aten/factories.inc": "".join(_texts(factories, "", optional)),
        OPTIONAL_OPERATORS: "\n".join(sorted(optional)),
    }


def _texts(bindings: list[_Binding], suffix: str, optional: set[str]) -> Iterator[str]:
    for name, overloads in groupby(sorted(bindings, key=lambda b: b.name), lambda b: b.name):
        text = "".join(item.text(suffix) for item in overloads)
        condition = f"!defined({ONLY_NAMED_OPERATORS}) || defined({NAMED_OPERATOR}{name})"
        yield f"#if {condition}\n{text}#endif\n" if name in optional else text


def _is_known(operator: AtenOperator) -> bool:
    return all(_parts(a)["base"] in _TYPES for a in (*operator.arguments, *operator.results))


def _distinct(bindings: Iterable[_Binding]) -> list[_Binding]:
    """Overloads for int and for SymInt are one in C++."""
    found: dict[object, _Binding] = {}
    for binding in bindings:
        found.setdefault((binding.name, *(item.type for item in binding.parameters)), binding)
    return [*found.values()]


def _bindings(operator: AtenOperator, is_method: bool) -> Iterator[_Binding]:
    outputs = [argument for argument in operator.arguments if argument.is_output]
    inputs = [
        a for a in operator.arguments if not (a.is_output or (is_method and a.name == "self"))
    ]
    name = f"{operator.name}_out" if outputs else operator.name
    parameters = [*map(_parameter, (*outputs, *inputs))]
    values = {argument.name: argument.name for argument in operator.arguments}
    values |= {"self": "*this"} if is_method else {}
    names = [parameter.name for parameter in parameters]
    start = next((i for i in range(len(names)) if names[i : i + 4] == [*_OPTIONS]), None)
    if start is None:
        yield _Binding(name, parameters, _body(operator, values))
        return
    yield _Binding(name, [p._replace(default=None) for p in parameters], _body(operator, values))
    # ATen asks for the options where the schema has its own default for `pin_memory`.
    first = parameters[start].default if parameters[start + 3].default != "false" else None
    default = first and ("{}" if first == _DEFAULTS["None"] else first)
    parameters[start : start + 4] = [_Parameter("TensorOptions", "options", default)]
    values |= _OPTIONS
    if "memory_format" in values:
        values["memory_format"] = "options.memory_format_or(memory_format)"
    yield _Binding(name, parameters, _body(operator, values))


def _body(operator: AtenOperator, values: dict[str, str]) -> str:
    arguments, results = operator.arguments, operator.results
    codes = _codes(arguments) + (_code(results[0]) if len(results) == 1 else _codes(results))
    names = [argument.name for argument in arguments]
    description = f'"aten::{operator.full_name} {codes} {",".join(names)}"'
    passed = ", ".join([description, *(values[name] for name in names)])
    written = {argument.written: values[argument.name] for argument in arguments}
    if returned := [written[result.written] for result in results if result.written]:
        same = f"Via::tie({', '.join(returned)})"
        same = same if len(returned) > 1 else f"const_cast<Tensor&>({returned[0]})"
        return f"Via::template call<void>({passed}); return {same};"
    types = [_result_type(result) for result in results] or ["void"]
    result = types[0] if len(types) == 1 else f"typename Via::template Tuple<{', '.join(types)}>"
    return f"return Via::template call<{result}>({passed});"


def _has_options(binding: _Binding) -> bool:
    return any(parameter.name == "options" for parameter in binding.parameters)


def _factory(binding: _Binding) -> _Binding:
    """The namespace torch has its own, which hide all of ATen's with that name."""
    names = [parameter.name for parameter in binding.parameters]
    passed = ", ".join(f"{n}.requires_grad(false)" if n == "options" else n for n in names)
    call = f"(NoGradGuard(), at::{binding.name}<Via>({passed}))"
    options = "options" if _has_options(binding) else "{}"
    return binding._replace(body=f"return detail::as_leaf({call}, {options});")


def _parts(argument: OperatorArgument) -> re.Match[str]:
    match = _TYPE.fullmatch(argument.type)
    assert match, argument
    return match


def _code(argument: OperatorArgument) -> str:
    parts = _parts(argument)
    wrappers = (("optional", "?"), ("list", "["), ("holes", "?"))
    return "".join(code for part, code in wrappers if parts[part]) + _TYPES[parts["base"]][0]


def _codes(arguments: Sequence[OperatorArgument]) -> str:
    return f"({''.join(map(_code, arguments))})"


def _result_type(result: OperatorArgument) -> str:
    parts = _parts(result)
    base = _TYPES[parts["base"]][1]
    return f"::std::vector<{base}>" if parts["list"] else base


def _parameter(argument: OperatorArgument) -> _Parameter:
    parts = _parts(argument)
    text = _TYPES[parts["base"]][1].replace("std::", "::std::")
    if parts["holes"]:
        text = f"List<::std::optional<{text}>>"
    elif parts["list"] and text == "bool":
        text = f"::std::array<bool, {parts['size']}>"
    elif parts["list"]:
        text = f"ArrayRef<{text}>"
    if parts["optional"]:
        is_of_integers = text == "ArrayRef<int64_t>"
        text = "OptionalIntArrayRef" if is_of_integers else f"::std::optional<{text}>"
    is_large = parts["holes"] or (parts["base"] in ("Tensor", "Scalar") and not parts["list"])
    return _Parameter(f"const {text}&" if is_large else text, argument.name, _default(argument))


def _default(argument: OperatorArgument) -> str | None:
    text = argument.default
    if text is None or (text == "None" and argument.type == "Tensor?"):
        return text and "{}"
    if text.startswith("'"):
        return '"{}"'.format(text[1:-1].replace("\\'", "'").replace('"', '\\"'))
    return f"{{{text[1:-1]}}}" if text.startswith("[") else _DEFAULTS.get(text, text)
