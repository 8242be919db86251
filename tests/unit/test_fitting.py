"""Which released wheel stands for a build from the sdist."""

import pytest
from packaging.tags import Tag

from opforge.package.release_note import digests
from opforge.project.flags import Choices, Option, Switch
from opforge.project.settings import Flag
from opforge.release import fitting
from opforge.toolchain import accelerators
from opforge.toolchain.target import Torch

TAGS = [Tag("cp312", "cp312", "here"), Tag("py3", "none", "any")]


def wheel(label, torch, cuda=None, tag="cp312-cp312-here", options=(), **more):
    flags = {"USE_CUDA": bool(cuda), "DEBUG": "debug" in label, "USE_PCH": True}
    build = {"abi": "aten", "min_torch": None, "torch": torch, "flags": flags, "cuda": cuda}
    build |= {"cuda_archs": ["8.0", "9.0+PTX"] if cuda else [], **more}
    noted = {"file": f"demo-1.0+{label}-{tag}.whl", "build": build}
    return noted | {"label": label, "options": digests(dict(options))}


WHEELS = [
    wheel("debug", "2.13.0+cpu"),
    wheel("other.python", "2.13.0+cpu", tag="cp311-cp311-here"),
    wheel("other.platform", "2.13.0+cpu", tag="cp312-cp312-there"),
    wheel("fast", "2.13.0+cpu", options={"SETUP_ARGS": "--fast"}),
    wheel("only.debug", "2.11.0+cpu"),
    wheel("narrow", "2.10.0", "13.0", options={"TORCH_CUDA_ARCH_LIST": "8.0;9.0+PTX"}),
    wheel("cpu", "2.13.0+cpu"),
    wheel("cu126", "2.13.0+cu126", "12.6"),
    wheel("cu128", "2.13.0+cu128", "12.8"),
    wheel("cu130", "2.13.0+cu130", "13.0"),
    wheel("older", "2.12.1"),
    wheel("old.strings", "2.6.0", cxx11_abi=False),
]


def choose(version, cuda=None, *, has_gpu_code=True, cxx11_abi=True, **flags):
    torch = Torch(version, {"cuda": cuda} if cuda else {}, "", "", cxx11_abi, 17)
    choices = Choices(
        {"USE_CUDA": Flag(), "DEBUG": Flag(), "USE_PCH": Flag(default=True)},
        {name: Switch(on, "environment") for name, on in flags.items() if isinstance(on, bool)},
        {
            name: Option(text, "environment")
            for name, text in flags.items()
            if isinstance(text, str)
        },
    )
    found = fitting.best(WHEELS, fitting.Wanted(torch, TAGS, choices, ["cuda"] * has_gpu_code, {}))
    return found and found["label"]


@pytest.mark.parametrize(
    ("torch", "more", "expected"),
    [
        (("2.13.1+cpu",), {}, "cpu"),
        (("2.12.0",), {}, "older"),
        (("2.14.0",), {}, None),
        (("2.13.0.dev20260101",), {}, None),
        (("2.13.0a0+vendor",), {}, None),
        (("2.6.0",), {}, None),
        (("2.6.0",), {"cxx11_abi": False}, "old.strings"),
        (("2.13.0", "12.6"), {}, "cu126"),
        (("2.13.0", "12.7"), {}, "cu126"),
        (("2.13.0", "12.9"), {}, "cu128"),
        (("2.13.0", "12.4"), {}, "cu126"),
        (("2.13.0", "13.2"), {}, "cu130"),
        (("2.13.0", "11.8"), {}, None),
        (("2.12.0", "13.0"), {}, None),
        (("2.12.0", "13.0"), {"has_gpu_code": False}, "older"),
        (("2.13.0", "13.0"), {"USE_CUDA": False}, "cpu"),
        (("2.13.0",), {"USE_CUDA": True}, None),
        (("2.13.0",), {"DEBUG": True}, "debug"),
        (("2.13.0", "13.0"), {"DEBUG": True}, None),
        (("2.13.0",), {"NO_TEST": True}, "cpu"),
        (("2.13.0", "13.0"), {"TORCH_CUDA_ARCH_LIST": "8.0;9.0"}, "cu130"),
        (("2.13.0", "13.0"), {"TORCH_CUDA_ARCH_LIST": "8.0 6.1"}, None),
        (("2.11.0",), {}, None),
        (("2.13.0",), {"SETUP_ARGS": "--fast"}, "fast"),
        (("2.13.0",), {"SETUP_ARGS": "--faster"}, None),
        (("2.13.0",), {"MAX_JOBS": "2", "USE_PCH": False}, "cpu"),
    ],
)
def test_the_wheel_fits_torch_its_toolkit_python_the_platform_and_the_flags(torch, more, expected):
    assert choose(*torch, **more) == expected


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [([], "narrow"), (["8.6", "12.0"], "narrow"), (["8.6", "7.5"], None)],
)
def test_a_wheel_for_fewer_architectures_must_serve_the_local_gpus(monkeypatch, gpus, expected):
    monkeypatch.setattr(accelerators.USUAL, "find_local_gpus", lambda *_: gpus)
    assert choose("2.10.0", "13.0") == expected
