"""Records what a release of normkernels offers and writes: `record.py FOLDER`.

Run it once per release, with that release and protobuf installed.
"""

import base64
import inspect
import io
import json
import pickle
import sys
import zlib
from pathlib import Path

import torch

import normkernels
from normkernels.serving import LayerStatistics, Quantization

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from compatibility.layers import Offset, Scaled

LAYERS = {
    "LayerNorm": ([4, 3],),
    "RMSNorm": ([3],),
    "GroupNorm": (2, 4, 0.01),
    **{f"BatchNorm{rank}d": (4, 0.01) for rank in (1, 2, 3)},
    **{f"InstanceNorm{rank}d": (4, 0.01, 0.1, True, True) for rank in (1, 2, 3)},
}


def trained_model():
    """Every module of `normkernels.nn`, each at the rank that it takes."""
    model = torch.nn.Sequential()
    for name, arguments in LAYERS.items():
        layer = getattr(normkernels.nn, name)(*arguments)
        for parameter in layer.parameters():
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
        if name.endswith(("2d", "3d")):
            model.add_module(f"before{name}", torch.nn.Unflatten(2, (3, 1, 1)[: int(name[-2])]))
        model.add_module(name, layer)
        if name.endswith(("2d", "3d")):
            model.add_module(f"after{name}", torch.nn.Flatten(2))
    model(torch.randn(2, 4, 3))
    return model.eval()


def signatures():
    """By name, each without its annotations. A keyword-only parameter begins with `*, `."""
    callables = {name: getattr(normkernels, name) for name in normkernels.__all__}
    callables = {name: value for name, value in callables.items() if callable(value)}
    for module in ("functional", "nn", "serving"):
        for name in getattr(normkernels, module).__all__:
            if callable(value := getattr(getattr(normkernels, module), name)):
                # The constructors of the modules are torch's own.
                suffix, value = (".forward", value.forward) if module == "nn" else ("", value)
                callables[f"{module}.{name}{suffix}"] = value
    for name in vars(LayerStatistics):
        if not name.startswith("_") and callable(method := getattr(LayerStatistics, name)):
            callables[f"serving.LayerStatistics.{name}"] = method
    return {
        name: [
            "*, " * (parameter.kind is parameter.KEYWORD_ONLY)
            + str(parameter.replace(annotation=parameter.empty))
            for parameter in inspect.signature(function).parameters.values()
        ]
        for name, function in callables.items()
    }


def main(folder):
    def write_json(name, entries):
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    def write_packed(name, save, value):
        save(value, buffer := io.BytesIO())
        assert sys.prefix.encode() not in buffer.getvalue()
        assert str(Path(normkernels.__file__).parent).encode() not in buffer.getvalue()
        packed = base64.encodebytes(zlib.compress(buffer.getvalue(), 9))
        (folder / f"{name}.zlib.base64").write_bytes(packed)

    folder.mkdir()  # fails if it exists: nothing is recorded twice
    torch.manual_seed(0)
    model, input = trained_model(), torch.randn(2, 4, 3)
    program = torch.export.export(model, (input,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names files of this machine
    quantizations = Quantization(0.05, -3), Quantization(0.1, 7)
    statistics = LayerStatistics.from_module(model.BatchNorm1d, *quantizations)
    write_packed("model", torch.save, model)
    write_packed("state_dict", torch.save, model.state_dict())
    write_packed("program", torch.export.save, program)
    write_packed("statistics", pickle.dump, statistics)
    handwritten = normkernels.convert(torch.nn.Sequential(Scaled(3), Offset(3)))
    write_packed("handwritten", torch.save, handwritten)

    quantized = (input * 20).to(torch.int8)
    results = {"torch": torch.__version__, "input": input.tolist(), "output": model(input).tolist()}
    results["handwritten_output"] = handwritten(input).tolist()
    results["quantized_input"] = quantized.tolist()
    results["quantized_output"] = statistics.quantized_batch_norm(quantized).tolist()
    write_json("results", results)
    messages = {name: LayerStatistics.from_module(getattr(model, name)) for name in LAYERS}
    messages["BatchNorm1d"] = statistics
    write_json("messages", {name: layer.to_bytes().hex() for name, layer in messages.items()})
    write_json("signatures", signatures())
    schemas = [s for s in torch._C._jit_get_all_schemas() if s.name.startswith("normkernels::")]
    schemas = [schema for schema in schemas if "::_" not in schema.name]  # those are private
    write_json("schemas", dict(sorted((schema.name, str(schema)) for schema in schemas)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
