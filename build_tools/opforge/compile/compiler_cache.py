"""Runs compilers through ccache or sccache, and counts hits."""

import json
import os
import shlex
from collections import Counter

from opforge import files, process
from opforge.plan import BuildPlan

_STATS_LOG = "ccache-stats.log"


def launcher_script(plan: BuildPlan, headers: list[str]) -> str:
    """Every compile is `sh launcher.sh LANGUAGE COMMAND...`, so a cache changes no command."""
    machine, program = plan.machine, plan.machine.cache_program
    if program is None:
        return 'shift\nexec "$@"\n'
    if not _is_ccache(program):
        return f'shift\nexec {shlex.quote(program)} "$@"\n'
    # ccache would judge a compiler by its mtime, and would not notice a header that hides another.
    compilers = {"CXX": machine.cxx, "C": machine.cc, "CUDA": machine.nvcc}
    lines = ['case "$1" in']
    for language, compiler in compilers.items():
        if compiler:
            key = files.fingerprint(compiler.identity, headers)
            lines.append(f"  {language}) export CCACHE_COMPILERCHECK=string:{key} ;;")
    settings = {
        "CCACHE_BASEDIR": plan.project.root,  # relative paths are the same in every checkout
        "CCACHE_DEPEND": 1,  # a miss costs no extra preprocessing
        "CCACHE_STATSLOG": plan.build_dir / _STATS_LOG,
    }
    lines += ["esac", *(f"export {name}={shlex.quote(str(v))}" for name, v in settings.items())]
    return "\n".join([*lines, "shift", f'exec {shlex.quote(program)} "$@"', ""])


def counters(plan: BuildPlan) -> Counter[str]:
    """Running totals of hits and misses; a build's share is the difference of two readings."""
    program = plan.machine.cache_program
    if program is None:
        return Counter()
    if _is_ccache(program):
        log = plan.build_dir / _STATS_LOG
        events = Counter(log.read_text(errors="replace").splitlines() if log.exists() else ())
        hits = events["direct_cache_hit"] + events["preprocessed_cache_hit"]
        return Counter(hit=hits, miss=events["cache_miss"])
    try:
        shown = process.attempt([program, "--show-stats", "--stats-format=json"]).stdout
        stats = json.loads(shown)["stats"]
        hits, misses = (
            sum(stats[key]["counts"].values()) for key in ("cache_hits", "cache_misses")
        )
    except (ValueError, KeyError):
        return Counter()
    return Counter(hit=hits, miss=misses)


def _is_ccache(program: str) -> bool:
    return os.path.basename(program) == "ccache"
