import importlib
from pathlib import Path

import pytest
import torch

PROJECT = Path(__file__).resolve().parent.parent


def pytest_addoption(parser):
    parser.addoption(
        "--installed",
        action="store_true",
        help="test whichever normkernels is installed, not the build of this checkout",
    )


def pytest_sessionstart(session):
    try:
        importlib.import_module("normkernels")
        if not session.config.getoption("--installed"):
            require_fresh_build()
    except (ImportError, RuntimeError) as error:
        raise pytest.UsageError(str(error)) from None


def require_fresh_build():
    try:
        fresh = importlib.import_module("normkernels._opforge_fresh")
    except ModuleNotFoundError:
        raise RuntimeError(
            "the normkernels that Python finds comes from a wheel, not from this checkout\n"
            "  fix: run `nox -s rebuild`, or pass --installed to test the wheel"
        ) from None
    fresh.check(PROJECT)


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        loaded = importlib.import_module("normkernels").build_info()["loaded"]
        cuda = "normkernels._C_cuda" in loaded and torch.cuda.is_available()
        metafunc.parametrize("device", ["cpu", "cuda"] if cuda else ["cpu"])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _no_slow_vmap_fallback():
    torch._C._functorch._set_vmap_fallback_enabled(False)
