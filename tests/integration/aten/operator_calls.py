"""Writes C++ calls of each generated operator: function and method, with and without defaults."""

import json
import re

from opforge.aten import bindings, schemas

# How each type of a schema is taken from a sample, where # is the argument's place.
EXPRESSIONS = {
    "Tensor": "s.tensors[#][0]",
    "Tensor[]": "at::TensorList(s.tensors[#])",
    "Tensor?[]": "c10::List<std::optional<Tensor>>({std::optional<Tensor>(s.tensors[#][0])})",
    "int": "s.integers[#][0]",
    "int[]": "at::IntArrayRef(s.integers[#])",
    "float": "s.reals[#]",
    "float[]": "at::ArrayRef<double>(s.reals[#])",
    "bool": "(s.integers[#][0] == 1)",
    "bool[]": "{true}",
    "str": "std::string_view(s.texts[#])",
    "Scalar": "s.scalar(#)",
    "Scalar[]": "std::vector<at::Scalar>(2, s.scalar(#))",
    "ScalarType": "at::ScalarType(s.integers[#][0])",
    "Layout": "at::kStrided",
    "Device": "at::Device(at::kCPU)",
    "MemoryFormat": "at::MemoryFormat(s.integers[#][0] % 3)",
}
# They return addresses, or go past their arguments.
IRREPRODUCIBLE = re.compile("fbgemm_pack|_compute_linear_combination|_convert_indices_from_coo")
AMBIGUOUS_WITH_DEFAULTS = ("bernoulli", "normal", "range", "stft")
OPTIONS = ["dtype", "layout", "device", "pin_memory"]


def expression(argument, place):
    kind = re.sub(r"\[\d+\]", "[]", argument.type).replace("SymInt", "int")
    if kind == "Generator?":
        return "std::optional<at::Generator>()"
    value = EXPRESSIONS[kind.removesuffix("?")].replace("#", str(place))
    if kind == "int[]?":
        return (
            f"(s.is_none({place}) ? at::OptionalIntArrayRef() : at::OptionalIntArrayRef({value}))"
        )
    return (
        f"(s.is_none({place}) ? std::nullopt : std::optional({value}))"
        if kind[-1] == "?"
        else value
    )


def calls_of(operator):
    arguments = [*enumerate(operator.arguments)]
    values = {item.name: expression(item, place) for place, item in arguments}
    outputs = [item for item in operator.arguments if item.is_output]
    inputs = [item for item in operator.arguments if not item.is_output]
    if set(OPTIONS) <= values.keys() and operator.name != "_nested_tensor_from_tensor_list":
        place = next(place for place, item in arguments if item.name == "dtype")
        values["dtype"] = f"at::TensorOptions(at::ScalarType(s.integers[{place}][0]))"
        if any(item.name == "pin_memory" and item.default == "False" for item in inputs):
            inputs = [i._replace(default=None) if i.name == "dtype" else i for i in inputs]
        inputs = [item for item in inputs if item.name not in OPTIONS[1:]]
    last = max((place for place, item in enumerate(inputs) if not item.default), default=-1)
    last = len(inputs) if operator.name in AMBIGUOUS_WITH_DEFAULTS else last
    for given in dict.fromkeys([(*outputs, *inputs), (*outputs, *inputs[: last + 1])]):
        if operator.is_function:
            passed = ", ".join(values[item.name] for item in given)
            space = "torch" if "TensorOptions" in passed else "at"
            yield f"{space}::{operator.name}{'_out' * bool(outputs)}({passed})"
        if operator.is_method:
            passed = ", ".join(values[item.name] for item in given if item.name != "self")
            yield f"{values['self']}.{operator.name}({passed})"


def write(project, schemas_file, part):
    """Returns the names of the operators."""
    lines, listed = [], []
    operators = bindings.offered(schemas.stable_in(schemas_file))[part]
    operators = [item for item in operators if not IRREPRODUCIBLE.match(item.name)]
    for operator in operators:
        arguments = [(item.type, item.name, item.is_output) for item in operator.arguments]
        for number, call in enumerate(calls_of(operator)):
            statement = f"add(results, {call})" if operator.results else call
            lines.append(f"[](Sample& s, Tensors& results) {{ {statement}; }},\n")
            listed.append((f"{operator.full_name} {number}", arguments))
    project.write("calls.inc", "".join(lines))
    project.write("calls.json", json.dumps(listed))
    return [operator.full_name for operator in operators]
