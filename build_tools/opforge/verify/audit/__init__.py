"""Checks a torch extension's wheel, whoever built it, without installing or running it."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opforge.base import log
from opforge.verify.audit import contents, tags, torch_abi
from opforge.verify.audit.wheel import Wheel, unpacked


@dataclass(frozen=True)
class Outcome:
    check: str
    faults: tuple[str, ...]
    fix: str


@dataclass(frozen=True)
class Audit:
    wheel: str
    outcomes: tuple[Outcome, ...]

    @property
    def failed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.faults]

    def as_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "wheel": self.wheel,
            "passed": not self.failed,
            "checks": [outcome.check for outcome in self.outcomes],
            "failures": [asdict(outcome) for outcome in self.failed],
        }

    def show(self) -> None:
        log.say(log.paint(self.wheel, "bold"))
        for outcome in self.outcomes:
            verdict = log.paint("FAIL", "red") if outcome.faults else log.paint("ok  ", "green")
            log.say(f"  {verdict} {outcome.check}")
            for line in (*outcome.faults, f"fix: {outcome.fix}") if outcome.faults else ():
                log.say(f"       {line}")


def audit(path: Path, max_size_mb: float) -> Audit:
    checks: list[tuple[str, Callable[[Wheel], Iterator[str]], str]] = [
        ("bundled", contents.bundled, "pass it to `auditwheel repair` as --exclude"),
        ("rpath", contents.rpath, "link with no RPATH, or one that starts at $ORIGIN"),
        ("platform-tag", tags.platform, "build in a manylinux image, and let auditwheel tag it"),
        ("python-tag", tags.python, "tag the wheel for the one Python that it was built for"),
        ("stable-abi", torch_abi.stable_abi, "raise min-torch, or do without the symbol"),
        ("torch-pin", torch_abi.pin, "require torch==X.Y.*, the release it was built against"),
        ("declared", contents.declared, "build the wheel again, and remove nothing from it"),
        ("record", contents.record, "edit a wheel only with `wheel unpack` and `wheel pack`"),
        (
            "size",
            partial(contents.size, limit_mb=max_size_mb),
            "build for fewer CUDA architectures, or raise the limit",
        ),
    ]
    with unpacked(path) as wheel:
        outcomes = [Outcome(name, tuple(check(wheel)), fix) for name, check, fix in checks]
    return Audit(path.name, tuple(outcomes))
