"""What `doctor` saw and what it found wrong, for people and as JSON."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from opforge.base.errors import OpforgeError
from opforge.base.log import Logger, some
from opforge.runtime.causes import Cause


@dataclass(frozen=True)
class Finding:
    kind: str
    subject: str
    """What `problem` speaks of: a package, a library, a program."""
    problem: str
    found: str
    fix: str
    is_fault: bool = True
    """If not, it is a warning: something that may be meant."""
    error: str = ""
    """In the words of the program that failed."""
    libraries: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """The libraries, or the demangled symbols, that were not found."""

    @classmethod
    def of(cls, subject: str, cause: Cause, **more: Any) -> "Finding":
        return cls(cause.kind, subject, cause.problem, cause.found, cause.fix, **more)

    @classmethod
    def of_error(cls, kind: str, subject: str, error: OpforgeError, **more: Any) -> "Finding":
        """Makes a finding of an error that would stop a build."""
        return cls(kind, subject, error.message, "\n".join(error.details), error.fix or "", **more)

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"severity": "fault" if fields.pop("is_fault") else "warning", **fields}


@dataclass
class Report:
    package: str | None = None
    facts: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_fault]

    def has(self, *kinds: str) -> bool:
        return any(finding.kind in kinds for finding in self.findings)

    def as_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "package": self.package,
            "passed": not self.faults,
            "facts": self.facts,
            "findings": [finding.as_json() for finding in self._faults_first()],
        }

    def show(self, log: Logger) -> None:
        log.heading(self.package or "This machine, for building")
        for label, value in self.facts.items():
            log.field(label, value)
        for item in self._faults_first():
            verdict = log.paint("fault", "red") if item.is_fault else log.paint("warning", "yellow")
            log.say(f"\n{verdict} [{item.kind}] {item.subject}: {item.problem}")
            notes = {
                "also in": some(item.libraries[1:], 4),
                "also needs": _lines([name for name in item.missing if name not in item.problem]),
                "found": item.found,
                "error": item.error,
                "fix": item.fix.replace("; or", "\nor"),
            }
            for label, text in notes.items():
                if text:
                    log.say(f"  {label}: {text}".replace("\n", "\n    "))

    def _faults_first(self) -> list[Finding]:
        """Sorts the findings. The right torch often cures the other faults too, so it leads."""
        return sorted(
            self.findings, key=lambda item: (not item.is_fault, item.kind != "other-torch")
        )


def _lines(names: list[str], most: int = 4) -> str:
    return "\n".join([*names[:most], *[f"and {len(names) - most} more"] * (len(names) > most)])


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Merges the findings into one for each cause, whatever libraries it shows in."""
    by_cause: dict[tuple[str, str, str], Finding] = {}
    for item in sorted(findings, key=lambda finding: not finding.is_fault):
        first = by_cause.setdefault(key := (item.kind, item.found, item.fix), item)
        by_cause[key] = replace(
            first,
            libraries=tuple(dict.fromkeys(first.libraries + item.libraries)),
            missing=tuple(dict.fromkeys(first.missing + item.missing)),
        )
    return list(by_cause.values())
