"""Times the CPU kernels beside ATen, torch.compile and a copy; writes a table and a chart.

A whole run compiles some 800 graphs, which torch caches for the next. Results are saved after
each cell, so a run may be stopped and resumed.
"""

import argparse
import json
import re
import sys
import time
from dataclasses import asdict
from pathlib import Path

import cells
import report
import timing
import torch

RESULTS_VERSION = 2
DEFAULT_OUT = Path(__file__).resolve().parents[1] / "build" / "benchmarks"


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is no regular expression: {error}") from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "filters", nargs="*", type=pattern, help="only cells whose name matches all these patterns"
    )
    parser.add_argument("--out", type=Path, default=DEFAULT_OUT, help="folder for the results")
    parser.add_argument("--resume", action="store_true", help="keep undisturbed earlier results")
    parser.add_argument("--seconds", type=float, help="start no cell after this long")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    mode.add_argument("--compile-only", action="store_true", help="only fill torch's cache")
    return parser.parse_args()


def load_results(path: Path, machine: str) -> dict[str, timing.Race]:
    if not path.exists():
        return {}
    saved = json.loads(path.read_text())
    if (saved["version"], saved["machine"]) != (RESULTS_VERSION, machine):
        sys.exit(f"error: {path} is from another setup ({saved['machine']}); drop --resume")
    return {name: timing.Race(**race) for name, race in saved["cells"].items()}


def save_results(path: Path, machine: str, results: dict[str, timing.Race]) -> None:
    races = {name: asdict(race) for name, race in results.items()}
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps({"version": RESULTS_VERSION, "machine": machine, "cells": races}))
    draft.replace(path)


def main() -> None:
    arguments = parse_arguments()
    every_cell = list(cells.all_cells(torch.get_num_threads()))
    chosen = [c for c in every_cell if all(part.search(c.name) for part in arguments.filters)]
    if not chosen:
        sys.exit(f"error: no cell matches; names look like {every_cell[0].name}")
    if arguments.compile_only:
        for cell in chosen:
            print(cell.name, flush=True)
            cells.contenders(cell)["compile"]()
        return

    timing.keep_freed_memory()
    machine = timing.describe_machine()
    arguments.out.mkdir(parents=True, exist_ok=True)
    path = arguments.out / "kernels.json"
    results = load_results(path, machine) if arguments.resume else {}
    pending = [c for c in chosen if c.name not in results]
    pending += [c for c in chosen if c.name in results and results[c.name].disturbed]
    start = time.monotonic()
    for index, cell in enumerate(pending):
        if arguments.seconds is not None and time.monotonic() - start > arguments.seconds:
            print(f"{len(pending) - index} cells are left for --resume")
            break
        calls = cells.contenders(cell)
        if arguments.no_compile:
            del calls["compile"]
        enabled = {"ours": timing.Enabled(calls["aten"])} if cell.is_torchs else {}
        race = results[cell.name] = timing.race({**calls, **enabled})
        save_results(path, machine, results)
        times = "  ".join(f"{name} {value * 1e6:.1f}" for name, value in race.seconds.items())
        print(f"{cell.name}: {times} us{' (disturbed)' * race.disturbed}", flush=True)

    timed = {cell: results[cell.name] for cell in every_cell if cell.name in results}
    (arguments.out / "operators.csv").write_text(report.cells_as_csv(timed))
    (arguments.out / "operators.svg").write_text(report.chart(timed))
    print(f"\n{report.summary(timed)}\n{report.further_summaries(timed)}")
    print(f"Every cell, and a chart: {arguments.out}")


if __name__ == "__main__":
    main()
