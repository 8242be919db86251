"""Quicker forms of `load` and `load_inline` of `torch.utils.cpp_extension`.

This is the one part of opforge that imports torch, since it runs in the user's process.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

from opforge.base.context import Context, Environ
from opforge.base.errors import ConfigError
from opforge.jit import loading, request

__all__ = ["disable", "enable", "load", "load_inline"]

_Words = Sequence[str] | None
_TORCHS_OWN: dict[str, Callable[..., Any]] = {}


def load(
    name: str,
    sources: str | Sequence[str | os.PathLike[str]],
    extra_cflags: _Words = None,
    extra_cuda_cflags: _Words = None,
    extra_sycl_cflags: _Words = None,
    extra_ldflags: _Words = None,
    extra_include_paths: _Words = None,
    build_directory: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
    **others: Any,
) -> Any:
    """Builds these files and loads the result, as torch's function of this name does."""
    return _served(load, request.of_files, dict(locals()))


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    cuda_sources: str | _Words = None,
    sycl_sources: str | _Words = None,
    functions: str | Sequence[str] | dict[str, str] | None = None,
    extra_cflags: _Words = None,
    extra_cuda_cflags: _Words = None,
    extra_sycl_cflags: _Words = None,
    extra_ldflags: _Words = None,
    extra_include_paths: _Words = None,
    build_directory: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
    **others: Any,
) -> Any:
    """Builds these texts and loads the result, as torch's function of this name does."""
    return _served(load_inline, request.of_texts, dict(locals()))


def enable() -> None:
    """Puts these two in the place of torch's, for all code that looks them up from now on."""
    from torch.utils import cpp_extension

    for function in (load, load_inline):
        _TORCHS_OWN.setdefault(function.__name__, getattr(cpp_extension, function.__name__))
        setattr(cpp_extension, function.__name__, function)


def disable() -> None:
    from torch.utils import cpp_extension

    while _TORCHS_OWN:
        setattr(cpp_extension, *_TORCHS_OWN.popitem())


def _served(
    function: Callable[..., Any],
    make_request: Callable[[dict[str, Any], Environ], request.Request],
    arguments: dict[str, Any],
) -> Any:
    context = Context.of_this_process()
    try:
        return loading.load(
            make_request(arguments, context.environ), context, verbose=arguments["verbose"]
        )
    except ConfigError as reason:
        import inspect

        from torch.utils import cpp_extension

        if arguments["verbose"]:
            context.log.say(f"opforge leaves {arguments['name']} to torch: {reason}")
        # An older torch lacks some parameters.
        defaults = inspect.signature(function).parameters
        others = arguments.pop("others")
        given = {key: item for key, item in arguments.items() if item is not defaults[key].default}
        torchs = _TORCHS_OWN.get(function.__name__) or getattr(cpp_extension, function.__name__)
        return torchs(**given, **others)
