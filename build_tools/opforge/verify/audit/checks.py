"""The list of the audit's checks, and their results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from opforge import binary
from opforge.base.context import Environ
from opforge.base.log import Logger, some
from opforge.binary.model import DamagedBinaryError
from opforge.package.wheel_reader import malformed
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import ANY_CODE
from opforge.verify.audit import contents, tags, torch_abi
from opforge.verify.loading import faults
from opforge.verify.wheel import UnpackedWheel, unpacked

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


class CheckResult(NamedTuple):
    check: str
    faults: tuple[str, ...]
    fix: str


class Audit(NamedTuple):
    wheel: str
    results: tuple[CheckResult, ...]
    """Those of the checks that have a verdict."""
    skipped: dict[str, str]
    """For each of the others, why it does not apply or cannot tell."""

    @property
    def failed(self) -> list[CheckResult]:
        return [result for result in self.results if result.faults]

    def as_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "wheel": self.wheel,
            "passed": not self.failed,
            "checks": [*(result.check for result in self.results), *self.skipped],
            "skipped": self.skipped,
            "failures": [result._asdict() for result in self.failed],
        }

    def show(self, log: Logger) -> None:
        log.heading(self.wheel)
        for result in self.results:
            verdict = log.paint("FAIL", "red") if result.faults else log.paint("ok  ", "green")
            log.say(f"  {verdict} {result.check}")
            for line in (*result.faults, f"fix: {result.fix}") if result.faults else ():
                log.say(f"       {line}")
        for check, reason in self.skipped.items():
            log.say(f"  skip {check}: {reason}")


def audit(path: Path, max_size_mb: float, environ: Environ) -> Audit:
    with unpacked(path) as wheel:
        return _audit(wheel, max_size_mb, environ)


def _audit(wheel: UnpackedWheel, max_size_mb: float, environ: Environ) -> Audit:
    if wheel.binaries.damaged:
        raise malformed(wheel.file.path, min(wheel.binaries.damaged.values()))
    symbols, gpu_code = {}, set[str]()
    for item in wheel.binaries.all:
        try:
            symbols[item] = binary.read_symbols(item)
            gpu_code.update(*(gpu.architectures_of(item) for gpu in accelerators.ALL))
        except DamagedBinaryError as error:
            reason = f"{item.member} is a damaged binary: {error}"
            raise malformed(wheel.file.path, reason) from None
    torch = torch_abi.TorchUse(wheel, symbols)
    found = {
        "bundled": contents.bundled(wheel),
        "rpath": contents.rpath(wheel),
        "platform-tag": tags.platform(wheel, environ),
        "python-tag": tags.python(wheel, symbols, environ),
        "stable-abi": torch.stable_abi(),
        "torch-pin": torch.pin(),
        "declared": contents.declared(wheel, gpu_code),
        "record": contents.record(wheel),
        "size": contents.size(wheel, max_size_mb),
    }
    gpus = " or ".join(accelerator.title for accelerator in accelerators.ALL)
    results = [
        CheckResult(check, tuple(texts), _FIXES[check].format(gpus=gpus))
        for check, texts in found.items()
    ]
    for check, reasons in (
        ("libraries", [*faults.missing_libraries(wheel.binaries, faults.LoadSite())]),
        ("stack", [*faults.executable_stacks(wheel.binaries)]),
    ):
        texts = tuple(fault.text for fault in reasons)
        results.append(CheckResult(check, texts, faults.fixes_of(reasons)))
    unjudged = dict(_unjudged(wheel, torch, gpu_code))
    skipped = {r.check: unjudged[r.check] for r in results if r.check in unjudged and not r.faults}
    judged = tuple(result for result in results if result.check not in skipped)
    return Audit(wheel.file.path.name, judged, skipped)


def _unjudged(
    wheel: UnpackedWheel, torch: torch_abi.TorchUse, gpu_code: set[str]
) -> Iterator[tuple[str, str]]:
    """The checks that would pass without having shown anything, each with the reason."""
    yield from torch.unjudged()
    if wheel.record is None:
        yield "declared", "opforge did not build the wheel"
    elif wheel.record.gpu_code and ANY_CODE in gpu_code:
        yield "declared", "its files are there, but its GPU architectures cannot be read"
    if assumed := faults.assumed_libraries(wheel.binaries):
        yield "libraries", f"only the names suggest that a requirement provides {some(assumed)}"
    if not wheel.binaries.all:
        for check in ("bundled", "rpath", "stable-abi", "torch-pin", "libraries", "stack"):
            yield check, "the wheel has no binary"
    elif wheel.file.is_for_windows:
        yield from dict.fromkeys(("rpath", "stack"), "it does not apply to Windows").items()
