"""Installs a wheel away from its sources, under a given torch, and runs it."""

import json
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from opforge.base import defaults, files, process
from opforge.base.context import Context
from opforge.base.errors import BuildError, ConfigError
from opforge.base.log import Logger, counted
from opforge.inputs.probe_cache import ProbeCache
from opforge.package import wheel_reader
from opforge.package.record import BuildRecord
from opforge.package.wheel_reader import WheelFile
from opforge.toolchain import accelerators, environments, platforms
from opforge.toolchain import target as targets
from opforge.toolchain.accelerators.interface import Accelerator
from opforge.toolchain.emulation import EmulatedEnvironment
from opforge.toolchain.environments import VirtualEnvironment
from opforge.toolchain.platforms.interface import Platform
from opforge.toolchain.target import Target
from opforge.verify import Coverage, isolation
from opforge.verify.contract import rules
from opforge.verify.loading import faults
from opforge.verify.loading.binaries import WheelBinaries
from opforge.verify.wheel import unpacked

_IMPORTABLE = re.compile(r"(\w+)(?:/__init__)?\.py|([\w/]+)\.(?:cpython-[\w-]+|abi3)\.so")
_OBSERVED = "observed.json"
_WOULD_NOT_LOAD = "the wheel would not load on another machine"
_GPU_WORDS: dict[Coverage, str] = {
    "not built": "not in this wheel",
    "not loaded": "not loaded, because this torch is a CPU build, or it needs a missing driver",
    "loaded only": "loaded, but no smoke script used a GPU",
    "ran": "loaded, and the smoke script used the GPU",
}


class SmokeResult(NamedTuple):
    torch: str
    isa: str | None
    has_code: bool
    """Whether a library was loaded."""
    ran_script: bool
    """False if the project has no smoke script, so that its kernels were only loaded."""
    gpus: dict[Accelerator, Coverage]


class _Installed(NamedTuple):
    """The environment that a wheel was installed in."""

    command: process.Command
    """It starts the environment's Python, under an emulator if there is one."""
    site_packages: Path
    scratch: Path
    torch: str
    context: Context
    """With the variables for that Python."""

    def run(self, *arguments: str | Path, failure: str) -> None:
        command, environ = [*self.command, "-I", *arguments], self.context.environ
        output = process.capture(command, failure=failure, cwd=self.scratch, env=environ)
        for line in output.splitlines():
            self.context.log.say(f"  {line}")

    def ask(self, questions: dict[str, Any], *then: str | Path, failure: str) -> dict[str, Any]:
        exchange = self.scratch / "inspection.json"
        exchange.write_text(json.dumps(questions))
        self.run(Path(__file__).with_name("inspect_install.py"), exchange, *then, failure=failure)
        return dict(json.loads(exchange.read_bytes()))


class BuiltWheel(NamedTuple):
    path: Path
    name: str
    package: str
    """The one with the record. It is empty if opforge did not build the wheel."""
    record: BuildRecord
    binaries: WheelBinaries
    foreign: Platform | None
    """Its platform, if only an emulator can run it here."""
    pythons: list[str]
    """Those that opforge releases for and that it admits, or the one that it was built for."""


def read(path: Path) -> BuiltWheel:
    with unpacked(path) as (file, _, record, held):
        # pip would meet any damage with a traceback.
        file.headers("WHEEL")
        file.listed_files()
        if held.damaged_libraries:
            raise wheel_reader.malformed(path, held.damaged_libraries[0])
        foreign = platforms.to_emulate(tag.platform for tag in file.tags)
        if record is None and foreign:
            raise ConfigError(
                f"opforge did not build {path.name}, and it is for {foreign.name}",
                fix="test it on such a machine, or try `opforge audit` on it",
            )
        listed = {"abi": "aten", "min_torch": None, "files": file.members}
        record = record or BuildRecord.from_json(listed)
        return BuiltWheel(
            path, file.name, file.package or "", record, held, foreign, _pythons(file)
        )


def _pythons(file: WheelFile) -> list[str]:
    named = {f"3.{tag.interpreter[3:]}" for tag in file.tags if tag.abi.startswith("cp3")}
    usual: list[str] = defaults.table("python")["released-for"]
    try:
        required = SpecifierSet(file.headers("METADATA").get("Requires-Python", ""))
    except InvalidSpecifier as problem:
        raise wheel_reader.malformed(file.path, f"its Requires-Python is bad: {problem}") from None
    return sorted(named) or [version for version in usual if f"{version}.99" in required] or usual


def smoke(
    wheel: BuiltWheel,
    python: str | Path,
    context: Context,
    *,
    require_gpu: bool = False,
    emulator: Sequence[str] = (),
) -> SmokeResult:
    """Tests the wheel with the torch of `python`. `emulator` goes before the interpreter."""
    started, log = time.monotonic(), context.log
    target = targets.require(python, "--python", context.environ, ProbeCache())
    log.heading(f"Smoke test of {wheel.path.name}")
    log.field("torch", f"{target.torch.version} on Python {target.python.version}")
    with files.scratch_folder() as scratch:
        environment = VirtualEnvironment(scratch / "env")
        environment.create_over(target, context.environ)
        _install(wheel, target, environment, context)
        site, version = environment.site_packages, target.torch.version
        isolation.link_neighbours(wheel.binaries, target, site)
        load_site = isolation.load_site(target, site)
        faults.require_none(faults.of_loading(wheel.binaries, load_site), _WOULD_NOT_LOAD)
        inside = context._replace(environ=isolation.variables(environment.python, context.environ))
        command: process.Command = [*emulator, environment.python]
        installed = _Installed(command, site, scratch, version, inside)
        found = _inspect(wheel, installed)
        isolation.refuse_outside_files(found["loaded_files"], wheel.name, target)
        result = _exercise(wheel, installed, found)
    _report(wheel, result, "", context.log, require_gpu=require_gpu)
    log.done("Smoke test passed", started)
    return result


def smoke_emulated(
    wheel: BuiltWheel,
    platform: Platform,
    python: str,
    torch: str,
    context: Context,
    *,
    require_gpu: bool = False,
) -> SmokeResult:
    """Tests the wheel under that platform's Python of this version. `torch` is a requirement."""
    started, log = time.monotonic(), context.log
    log.heading(f"Smoke test of {wheel.path.name}")
    log.field("platform", f"{platform.name}, emulated by {platform.emulator}")
    with files.scratch_folder() as scratch:
        environment = EmulatedEnvironment(scratch / "env", platform, python, torch, context)
        version, site_packages = environment.torch_version, environment.site_packages
        log.field("torch", f"{version} on Python {python}")
        if wanted := _requirements(wheel, version):
            environment.install([*_keeping_torch(version, environment.folder), *wanted])
        environment.install(["--no-deps", str(wheel.path.resolve())])
        load_site = faults.LoadSite([str(site_packages), str(environment.shared)])
        faults.require_none(faults.of_loading(wheel.binaries, load_site), _WOULD_NOT_LOAD)
        inside = context._replace(environ=environment.variables)
        command: process.Command = [*environment.emulator, environment.python]
        installed = _Installed(command, site_packages, scratch, version, inside)
        result = _exercise(wheel, installed, _inspect(wheel, installed))
    _report(wheel, result, ", emulated", log, require_gpu=require_gpu)
    log.done("Smoke test passed (emulated)", started)
    return result


def _report(
    wheel: BuiltWheel, result: SmokeResult, note: str, log: Logger, *, require_gpu: bool
) -> None:
    code = result.isa or ("compiled code" if result.has_code else "no compiled code")
    done = "loaded, and the smoke script passed" if result.ran_script else "loaded, not executed"
    log.field("cpu", f"{done} ({code}{note})")
    for accelerator, state in result.gpus.items() if wheel.package else ():
        log.field(accelerator.name, _GPU_WORDS[state])
    accelerator = wheel.record.accelerator or accelerators.USUAL
    state, title = result.gpus[accelerator], accelerator.title
    if require_gpu and state != "ran":
        raise BuildError(
            f"--require-gpu, but the {title} kernels were {_GPU_WORDS[state]}",
            fix=f"use a {title} wheel, a {title} build of torch, a GPU, "
            "and a smoke script that puts tensors on it",
        )


def _install(
    wheel: BuiltWheel, target: Target, environment: VirtualEnvironment, context: Context
) -> None:
    wanted = _requirements(wheel, target.torch.version)
    failure = f"cannot install {wheel.path.name}"
    alone = ["--no-deps", "--no-index", "--ignore-installed", str(wheel.path.resolve())]
    environments.pip(environment.python, ["install", *alone], context, failure=failure)
    if wanted:
        pin = _keeping_torch(target.torch.version, environment.folder)
        arguments = ["install", "--no-compile", *pin, *wanted]
        environments.pip(environment.python, arguments, context, failure=failure)


def _requirements(wheel: BuiltWheel, torch: str) -> list[str]:
    """Its dependencies and protobuf, but never another torch than that of this version."""
    wanted = []
    for requirement in wheel.binaries.requirements:
        in_extra = "extra ==" in str(requirement.marker)
        if requirement.name == "protobuf":
            wanted.append(f"protobuf{requirement.specifier}")
        elif requirement.name != "torch":
            wanted += [] if in_extra else [str(requirement)]
        elif not requirement.marker and not requirement.specifier.contains(torch, prereleases=True):
            raise BuildError(
                f"{wheel.path.name} needs {requirement}, but the target has {torch}",
                fix="choose another environment with --python",
            )
    return wanted


def _keeping_torch(version: str, folder: Path) -> list[str]:
    # Without the label: PyPI's torch calls itself 2.10.0+cu128, but its metadata says 2.10.0.
    pin = folder / "constraints.txt"
    pin.write_text(f"torch=={version.partition('+')[0]}\n")
    return ["--constraint", str(pin)]


def _inspect(wheel: BuiltWheel, installed: _Installed) -> dict[str, Any]:
    record = wheel.record
    if not wheel.package:
        return installed.ask(_of_unknown_wheel(wheel), failure="the wheel does not load")
    arguments = {
        "package": wheel.package,
        "files": record.files,
        "gpu_only": [library.name for library in record.libraries if library.gpu_only],
        "for_gpu": [library.name for library in record.libraries if library.accelerator],
    }
    # In one process, because importing torch under an emulator takes long.
    has_operators = f"{wheel.package}/_ops.json" in record.files
    then = rules.observer(wheel.package, installed.scratch / _OBSERVED) if has_operators else []
    return installed.ask(arguments, *then, failure="the wheel does not load")


def _of_unknown_wheel(wheel: BuiltWheel) -> dict[str, Any]:
    """Its top-level packages and modules, and its libraries."""
    found = (_IMPORTABLE.fullmatch(name) for name in wheel.record.files)
    modules = {(match[1] or match[2]).replace("/", ".") for match in found if match}
    libraries = [item.member for item in wheel.binaries.all if not item.is_program]
    return {"modules": sorted(modules), "libraries": libraries}


def _exercise(wheel: BuiltWheel, installed: _Installed, found: dict[str, Any]) -> SmokeResult:
    record, context = wheel.record, installed.context
    protos = sum(name.endswith("_pb2.py") for name in record.files)
    headers = sum(name.startswith(f"{wheel.package}/include/") for name in record.files)
    context.log.field("contents", f"{counted(protos, 'proto')}, {counted(headers, 'header')}")
    if (observed := installed.scratch / _OBSERVED).exists():
        rules.judge(rules.read_observations(observed, wheel.package), wheel.package, context)
    script, has_used_gpu = record.smoke, False
    failure = f"the smoke script {script} failed"
    if script and found["has_gpu"]:
        answers = installed.ask({}, installed.site_packages / script, failure=failure)
        has_used_gpu = answers.get("has_used_gpu", False)
    elif script:
        installed.run(installed.site_packages / script, failure=failure)
    gpus: dict[Accelerator, Coverage] = {accelerators.USUAL: "not built"}
    if record.accelerator and found["gpu_code_loaded"]:
        gpus[record.accelerator] = "ran" if has_used_gpu else "loaded only"
    elif record.accelerator:
        gpus[record.accelerator] = "not loaded"
    return SmokeResult(installed.torch, found["isa"], found["has_code"], bool(script), gpus)
