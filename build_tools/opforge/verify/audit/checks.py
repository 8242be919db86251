"""The list of the audit's checks, and their results."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from opforge.base.context import Environ
from opforge.base.log import Logger
from opforge.toolchain import accelerators
from opforge.verify.audit import contents, tags, torch_abi
from opforge.verify.audit.wheel import unpacked
from opforge.verify.loading import faults as loading
from opforge.verify.loading import payload

_FIXES = {
    "bundled": "pass it to `auditwheel repair` as --exclude",
    "rpath": "link with no RPATH, or one that starts at $ORIGIN",
    "platform-tag": "build in a manylinux image, and let auditwheel tag it",
    "python-tag": "tag the wheel for the one Python that it was built for",
    "stable-abi": "raise min-torch, or do without the symbol",
    "torch-pin": "require torch==X.Y.*, the release it was built against",
    "declared": "build the wheel again, and remove nothing from it",
    "record": "edit a wheel only with `wheel unpack` and `wheel pack`",
    "size": "build for fewer {gpus} architectures, or raise the limit",
}


@dataclass(frozen=True)
class CheckResult:
    check: str
    faults: tuple[str, ...]
    fix: str


@dataclass(frozen=True)
class Audit:
    wheel: str
    results: tuple[CheckResult, ...]

    @property
    def failed(self) -> list[CheckResult]:
        return [result for result in self.results if result.faults]

    def as_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "wheel": self.wheel,
            "passed": not self.failed,
            "checks": [result.check for result in self.results],
            "failures": [asdict(result) for result in self.failed],
        }

    def show(self, log: Logger) -> None:
        log.heading(self.wheel)
        for result in self.results:
            verdict = log.paint("FAIL", "red") if result.faults else log.paint("ok  ", "green")
            log.say(f"  {verdict} {result.check}")
            for line in (*result.faults, f"fix: {result.fix}") if result.faults else ():
                log.say(f"       {line}")


def audit(path: Path, max_size_mb: float, environ: Environ) -> Audit:
    gpus = " or ".join(accelerator.title for accelerator in accelerators.ALL)
    with unpacked(path) as wheel:
        faults = {
            "bundled": contents.bundled(wheel),
            "rpath": contents.rpath(wheel),
            "platform-tag": tags.platform(wheel, environ),
            "python-tag": tags.python(wheel, environ),
            "stable-abi": torch_abi.stable_abi(wheel),
            "torch-pin": torch_abi.pin(wheel),
            "declared": contents.declared(wheel),
            "record": contents.record(wheel),
            "size": contents.size(wheel, max_size_mb),
        }
        results = [
            CheckResult(check, tuple(found), _FIXES[check].format(gpus=gpus))
            for check, found in faults.items()
        ]
        held = payload.of_wheel(wheel.file, wheel.folder)
    for check, reasons in (
        ("libraries", [*loading.missing_libraries(held, loading.Surroundings())]),
        ("stack", [*loading.executable_stacks(held)]),
    ):
        texts = tuple(fault.text for fault in reasons)
        results.append(CheckResult(check, texts, loading.fixes_of(reasons)))
    return Audit(path.name, tuple(results))
