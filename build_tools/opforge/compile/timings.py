"""`--timings`: where a build's time went, and what would help."""

import html
import os
import string
from collections.abc import Iterator
from pathlib import Path

from opforge.base import files
from opforge.base.log import Logger, counted, duration, some
from opforge.compile.timeline import Span, Timeline
from opforge.plan.model import BuildPlan

_SLOWEST_SHOWN = 5
_SLOW_SECONDS = 10
_AXIS_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600)
_REMEDIES = {
    "partly lean": "it uses pybind11 or TorchScript; keep all other code out of such a file.",
    "whole": "it reads all of torch's headers; include only the ones that it uses.",
}


class Timings:
    def __init__(self, plan: BuildPlan, timeline: Timeline) -> None:
        self._plan, self._cache, self._total = plan, timeline.cache, timeline.seconds
        self._spans = sorted(timeline.spans, key=lambda span: span.start)
        self._steps = [span for span in self._spans if span.step]
        self._critical = self._critical_path()

    def show(self, log: Logger) -> None:
        if not self._steps:
            log.say("No step ran, so there are no timings.")
            return
        log.heading("Slowest steps")
        own = (span for span in self._spans if not self._waits_for_steps(span))
        for span in sorted(own, key=lambda span: -span.seconds)[:_SLOWEST_SHOWN]:
            log.say(f"  {duration(span.seconds):>10}  {span.title}{self._how(span)}")
        log.heading(f"Critical path: {self._critical_summary}")
        for span in self._critical:
            log.say(f"  {duration(span.seconds):>10}  {span.title}")
        log.say(self._summary)
        if advice := [*self._advice()]:
            log.heading("What would help")
        for text in advice:
            log.say(f"  - {text}")
        file = self._plan.project.build_root / "timings" / "index.html"
        files.write_if_changed(file, self._page(advice))
        log.say(f"Timeline: {file.as_uri()}")

    @property
    def _critical_summary(self) -> str:
        return f"{duration(sum(span.seconds for span in self._critical))} with any number of jobs"

    @property
    def _summary(self) -> str:
        work, jobs = sum(span.seconds for span in self._steps), int(self._plan.jobs.value)
        text = f"{duration(work)} of steps in {duration(self._total)}, with {counted(jobs, 'job')}"
        compiles = counted(self._cache.total(), "compile")
        hits = f"; {self._cache['hit']} of {compiles} came from the cache" if self._cache else ""
        return f"{text}{hits}."

    def _critical_path(self) -> list[Span]:
        """The slowest chain of steps in which each reads what the one before it wrote."""
        chains: dict[str, list[Span]] = {}
        generated = [
            s.step.main_output for s in self._steps if s.step and s.step.kind == "generate"
        ]

        def length(chain: list[Span]) -> float:
            return sum(span.seconds for span in chain)

        for span in sorted(self._steps, key=lambda span: span.end):
            inputs, outputs = (span.step.inputs, span.step.outputs) if span.step else ([], [])
            if span.step and span.step.kind == "compile":  # none starts until all is generated
                inputs = [*inputs, *(path for path in generated if path in chains)]
            before = max(
                (chains[path] for path in inputs if path in chains), key=length, default=[]
            )
            chains |= {path: [*before, span] for path in outputs}
        return max(chains.values(), key=length, default=[])

    def _waits_for_steps(self, span: Span) -> bool:
        """As a run of setup.py does for its compiles."""
        return not span.step and any(span.start <= s.start < span.end for s in self._steps)

    def _kind(self, span: Span) -> str:
        is_hit = span.notes.get("cache") == "hit"
        return "cached" if is_hit else span.step.kind if span.step else "other"

    def _how(self, span: Span) -> str:
        if self._kind(span) == "cached":
            return " (from the cache)"
        how = f" ({', '.join(used)} headers)" if (used := span.notes.get("headers")) else ""
        return f"{how}, {peak / 1e6:.0f} MB" if (peak := span.notes.get("bytes")) else how

    def _advice(self) -> Iterator[str]:
        plan, jobs = self._plan, int(self._plan.jobs.value)
        slow = [s for s in self._steps if self._kind(s) == "compile" and s.seconds > _SLOW_SECONDS]
        if not plan.toolchain.cache_program:
            yield "Install ccache: a clean build or a second checkout would reuse these objects."
        if plan.abi.uses_aten and any(span.notes.get("headers") for span in slow):
            yield "Try USE_STABLE_ABI=1, whose headers compile several times quicker than torch's."
        if slow and plan.abi.uses_aten and plan.header_savings != plan.abi.header_savings:
            yield "Leave USE_LEAN_HEADERS and USE_PCH on."
        for kind, remedy in _REMEDIES.items():
            if names := [_source(s) for s in slow if kind in s.notes.get("headers", ())]:
                yield f"{some(names, most=3)}: {remedy}"
        if (count := len(plan.architectures.names)) > 1 and plan.toolchain.toolkit and slow:
            option = plan.toolchain.toolkit.accelerator.architectures_option
            yield f"While you work, name one architecture in {option}, and not {count}."
        work, longest = sum(s.seconds for s in self._steps), max(s.seconds for s in self._steps)
        if slow and jobs > 1 and longest > 1.5 * work / jobs:
            slowest = max(slow, key=lambda span: span.seconds)
            yield f"Split {_source(slowest)}: other jobs are idle while it compiles."
        if jobs < plan.toolchain.resources.cores and len(slow) > jobs:
            yield f"Raise MAX_JOBS, if memory allows: it is {jobs} ({plan.jobs.origin})."

    def _page(self, advice: list[str]) -> str:
        total = max(span.end for span in self._spans)
        step = next((size for size in _AXIS_STEPS if total / size <= 10), total / 10)
        ticks = (number * step for number in range(int(total / step) + 1))
        rows = (
            f'<div class="row{" critical" * (span in self._critical)}">'
            f"<span>{html.escape(span.title + self._how(span))}</span>"
            f"<b>{duration(span.seconds)}</b>"
            f'<div><i class="{self._kind(span)}" style="left:{span.start / total:.2%};'
            f'width:{span.seconds / total:.2%}"></i></div></div>'
            for span in self._spans
        )
        template = string.Template(Path(__file__).with_name("timings.html").read_text())
        return template.substitute(
            name=html.escape(self._plan.project.name),
            summary=html.escape(self._summary),
            critical=html.escape(self._critical_summary),
            advice="".join(f"<li>{html.escape(text)}</li>" for text in advice),
            ticks="".join(f'<u style="left:{t / total:.2%}">{t:g} s</u>' for t in ticks),
            rows="\n".join(rows),
        )


def _source(span: Span) -> str:
    return os.path.basename(span.step.source) if span.step else span.title
