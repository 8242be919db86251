"""Takes each wheel through its build, audit and smoke tests, and remembers what has passed."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import opforge
from opforge.base import files, log
from opforge.base.errors import BuildError
from opforge.package import wheel_reader as archive
from opforge.project.globs import walk
from opforge.release import matrix
from opforge.release.builders.container import Builder
from opforge.release.publish.manifest import Trial
from opforge.release.settings import Job
from opforge.verify.audit import audit

_STATE_FORMAT = 1
_FLAGS_THAT_CHANGE_NO_WHEEL = ("MAX_JOBS", "USE_CCACHE")


@dataclass(frozen=True)
class Finished:
    job: Job
    wheel: Path
    build: dict[str, Any]
    checks: list[str]
    trials: list[Trial]


@dataclass(frozen=True)
class Workshop:
    root: Path
    sdist: Path
    builder: Builder
    labelled: bool
    max_size_mb: int

    def finish(self, jobs: list[Job]) -> list[Finished]:
        for job in jobs:
            if self._built(job) is None:
                matrix.require_emulator(job)
        return [self._finish(job) for job in jobs]

    def _finish(self, job: Job) -> Finished:
        wheel = self._built(job)
        if wheel:
            log.say(f"{log.paint(job.title, 'bold')}: reusing {wheel.name}")
        else:
            with log.step(f"Building {job.title}"):
                wheel = self._build(job)
        checks = self._audit(wheel)
        return Finished(job, wheel, _build_record(job, wheel), checks, self._smoke(job, wheel))

    def _folder(self, job: Job) -> Path:
        return self.root / (job.title if self.labelled else f"{job.title}-unlabelled")

    def _inputs(self, job: Job) -> str:
        flags = sorted(
            item for item in job.flags.items() if item[0] not in _FLAGS_THAT_CHANGE_NO_WHEEL
        )
        tool = Path(opforge.__file__).parent
        return files.fingerprint(
            files.sha256(self.sdist),
            (replace(job, flags={}, matrix=()), flags),
            self.builder.recipe,
            [files.sha256(tool / name) for name in sorted(walk(tool))],
        )

    def _built(self, job: Job) -> Path | None:
        """The wheel of an earlier run, if it had the same inputs and the file is intact."""
        folder = self._folder(job)
        state = files.load_state(folder / "built.json", _STATE_FORMAT)
        if state.get("inputs") != self._inputs(job):
            return None
        return next(
            (w for w in folder.glob("*.whl") if files.sha256(w) == state.get("sha256")), None
        )

    def _build(self, job: Job) -> Path:
        folder, inputs = self._folder(job), self._inputs(job)
        files.remove(folder)
        folder.mkdir(parents=True)
        label = {"label": job.label} if self.labelled else {}
        self.builder.build(job, self.sdist, job.flags | label, folder)
        (wheel,) = folder.glob("*.whl")
        state = {"inputs": inputs, "sha256": files.sha256(wheel)}
        files.save_state(folder / "built.json", _STATE_FORMAT, state)
        return wheel

    def _audit(self, wheel: Path) -> list[str]:
        result = audit(wheel, self.max_size_mb)
        if result.failed:
            result.show()
            raise BuildError(f"{wheel} failed its audit, so nothing was published")
        log.field("audit", f"{log.count(len(result.outcomes), 'check')} passed")
        return [outcome.check for outcome in result.outcomes]

    def _smoke(self, job: Job, wheel: Path) -> list[Trial]:
        record = self._folder(job) / "tested.json"
        passed = files.load_state(record, _STATE_FORMAT)
        trials = []
        for environment in map(matrix.resolved, job.matrix):
            for processor in matrix.processors(job, environment):
                key = f"Python {environment.python}, torch {environment.torch}, {processor}"
                if key in passed:
                    log.field("smoke", f"passed earlier: {key}")
                else:
                    with log.step(f"Testing {job.title}: {key}"):
                        passed[key] = matrix.run(wheel, environment, processor)
                    files.save_state(record, _STATE_FORMAT, passed)
                trials.append(cast(Trial, passed[key]))
        if job.cuda and all(trial["cuda"] == "not loaded" for trial in trials):
            log.warn(
                f"no torch in the matrix is a CUDA build, so none loaded {job.label}'s kernels"
            )
        return trials


def _build_record(job: Job, wheel: Path) -> dict[str, Any]:
    with archive.opened(wheel) as opened:
        member = opened.build_record
        record = dict(json.loads(opened.read(member))) if member else {}
    if not record or record["cuda"] != job.cuda:
        raise BuildError(
            f"{wheel} is not what the variant {job.label} asks for",
            f"CUDA: wanted {job.cuda or 'none'}, found {record.get('cuda') or 'none'}",
            fix="check that the project has CUDA sources, and unset any CIBW_ variables",
        )
    return {key: value for key, value in record.items() if key != "files"}
