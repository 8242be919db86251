"""Installs a wheel away from its sources, under a given torch, and runs it."""

import email
import json
import tempfile
import time
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import Requirement

from opforge import project as config
from opforge.base import log, process
from opforge.base.errors import BuildError, ConfigError
from opforge.base.probe_cache import ProbeCache
from opforge.package.contents import INFO_FILE, INFO_FORMAT
from opforge.toolchain import environments
from opforge.toolchain import target as targets
from opforge.toolchain.target import Target

CudaState = Literal["absent", "not loaded", "loaded", "ran"]

_CUDA_WORDS: dict[CudaState, str] = {
    "absent": "not in this wheel",
    "not loaded": "not loaded, because this torch is a CPU build",
    "loaded": "loaded, not executed",
    "ran": "ran",
}


@dataclass(frozen=True)
class SmokeResult:
    python: str
    torch: str
    isa: str | None
    ran_script: bool
    """False if the project has no smoke script, so that its kernels were only loaded."""
    cuda: CudaState


@dataclass(frozen=True)
class _Wheel:
    package: str
    info: dict[str, Any]
    requirements: list[Requirement]


def newest_wheel(path: Path) -> Path:
    found = [*path.glob("*.whl"), *path.glob("*/*.whl")] if path.is_dir() else [path]
    if not found or not found[0].is_file():
        raise ConfigError(f"there is no wheel at {path}", fix="build one with `opforge wheel`")
    return max(found, key=lambda wheel: wheel.stat().st_mtime_ns)


def default_python(root: Path) -> str:
    if found := environments.find_target(None, None, ProbeCache()):
        return found.python.executable
    try:
        project = config.load(root, check_files=False)
    except ConfigError:
        raise ConfigError(
            "no active environment has torch", fix="name one that has it with --python"
        ) from None
    return environments.ensure_target(project, None, ProbeCache()).python.executable


def check_snapshot(wheel: Path, root: Path) -> None:
    """A wheel holds no schema snapshot, so this needs the wheel's own project at `root`."""
    try:
        project = config.load(root, check_files=False)
    except ConfigError:
        return
    if project.settings.ops and project.package == _read(wheel).package:
        from opforge.verify.contract import snapshot as contract_snapshot

        contract_snapshot.check(project.root / project.settings.ops)


def smoke(
    wheel: Path, python: str | Path, *, require_gpu: bool = False, runner: Sequence[str] = ()
) -> SmokeResult:
    """`runner` is put before the interpreter, to run it under an emulator."""
    started = time.monotonic()
    contents = _read(wheel)
    target = targets.require(python, "--python", ProbeCache())
    log.say(log.paint(f"Smoke test of {wheel.name}", "bold"))
    log.field("torch", f"{target.torch.version} on Python {target.python.version}")
    with tempfile.TemporaryDirectory(prefix="opforge-smoke-") as scratch:
        interpreter = environments.overlay(Path(scratch, "env"), target)
        _install(wheel, contents, target, interpreter)
        result = _exercise(contents, target, interpreter, runner, Path(scratch))
    log.field("cpu", f"{'ran' if result.ran_script else 'loaded, not executed'} ({result.isa})")
    log.field("cuda", _CUDA_WORDS[result.cuda])
    if require_gpu and result.cuda != "ran":
        raise BuildError(
            f"--require-gpu, but the CUDA kernels were {_CUDA_WORDS[result.cuda]}",
            fix="use a CUDA wheel with a smoke script, a CUDA build of torch, and a GPU",
        )
    log.done("Smoke test passed", started)
    return result


def _read(wheel: Path) -> _Wheel:
    try:
        with zipfile.ZipFile(wheel) as archive:
            names = archive.namelist()
            found = next((name for name in names if name.endswith(f"/{INFO_FILE}")), None)
            if found is None:
                raise ConfigError(
                    f"opforge did not build {wheel.name}", fix="try `opforge audit` on it instead"
                )
            info = json.loads(archive.read(found))
            name = next(name for name in names if name.endswith(".dist-info/METADATA"))
            metadata = email.message_from_bytes(archive.read(name))
            requirements = [Requirement(text) for text in metadata.get_all("Requires-Dist", [])]
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, StopIteration) as problem:
        raise BuildError(
            f"{wheel} is no intact wheel", str(problem), fix="build or download it again"
        ) from None
    if not isinstance(info, dict) or info.get("format") != INFO_FORMAT:
        raise ConfigError(
            f"this opforge cannot read {found} of {wheel.name}",
            fix="use the version of opforge that built the wheel",
        )
    return _Wheel(found.partition("/")[0], info, requirements)


def _install(wheel: Path, contents: _Wheel, target: Target, interpreter: Path) -> None:
    """With its dependencies and protobuf, but never with another torch."""
    wanted = []
    for requirement in contents.requirements:
        in_extra = "extra ==" in str(requirement.marker)
        if requirement.name == "protobuf":
            wanted.append(f"protobuf{requirement.specifier}")
        elif requirement.name != "torch":
            wanted += [] if in_extra else [str(requirement)]
        elif not requirement.marker and not requirement.specifier.contains(
            target.torch.version, prereleases=True
        ):
            raise BuildError(
                f"{wheel.name} needs {requirement}, but the target has {target.torch.version}",
                fix="choose another environment with --python",
            )
    failure = f"cannot install {wheel.name}"
    alone = ["--no-deps", "--no-index", "--ignore-installed", str(wheel.resolve())]
    environments.pip(interpreter, ["install", *alone], failure=failure)
    if wanted:
        # Without the label: PyPI's torch calls itself 2.10.0+cu128, but its metadata says 2.10.0.
        pin = interpreter.parent.parent / "constraints.txt"
        pin.write_text(f"torch=={target.torch.version.partition('+')[0]}\n")
        arguments = ["install", "--no-compile", "--constraint", str(pin), *wanted]
        environments.pip(interpreter, arguments, failure=failure)


def _exercise(
    contents: _Wheel, target: Target, interpreter: Path, runner: Sequence[str], scratch: Path
) -> SmokeResult:
    def run(script: Path, *arguments: str | Path, failure: str) -> None:
        command = [*runner, interpreter, "-I", script, *arguments]
        output = process.capture(command, failure=failure, cwd=scratch)
        for line in output.splitlines():
            log.say(f"  {line}")

    report = scratch / "result.json"
    run(
        Path(__file__).with_name("inspect_install.py"),
        contents.package,
        report,
        failure="the wheel does not load",
    )
    found = json.loads(report.read_text())
    generated = contents.info["files"]
    protos = sum(name.endswith("_pb2.py") for name in generated)
    headers = sum(name.startswith(f"{contents.package}/include/") for name in generated)
    log.field("contents", f"{log.count(protos, 'proto')}, {log.count(headers, 'header')}")
    if f"{contents.package}/_ops.json" in generated:
        from opforge.verify.contract import rules as contract

        contract.check(interpreter, contents.package, scratch)
    script = contents.info["smoke"]
    if script:
        site_packages = next(interpreter.parent.parent.glob("lib/python*/site-packages"))
        run(site_packages / script, failure=f"the smoke script {script} failed")
    cuda: CudaState = "not loaded" if contents.info["cuda"] else "absent"
    if found["cuda_loaded"]:
        cuda = "ran" if script and found["has_gpu"] else "loaded"
    return SmokeResult(
        target.python.version, target.torch.version, found["isa"], bool(script), cuda
    )
