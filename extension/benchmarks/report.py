"""The benchmark's results as Markdown, CSV and SVG."""

import math
from collections.abc import Iterable, Mapping
from statistics import geometric_mean

from cells import Cell
from summaries import SUMMARIES
from timing import Race

Results = Mapping[Cell, Race]

COLORS = {"float32": "#0072b2", "bfloat16": "#d55e00", "float16": "#e69f00", "uint8": "#009e73"}


def _speedup(race: Race, rival: str) -> float:
    return race.seconds[rival] / race.seconds["ours"]


def _mean_speedup(races: Iterable[Race], rival: str) -> str:
    speedups = [_speedup(race, rival) for race in races if rival in race.seconds]
    return f"{geometric_mean(speedups):.2f}" if speedups else "-"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _rivals(results: Results) -> dict[str, str]:
    """The title of each that was timed, but for the copy."""
    titles = {"aten": "ATen", "compile": "torch.compile"}
    return {
        r: title for r, title in titles.items() if any(r in x.seconds for x in results.values())
    }


def _passes(cell: Cell) -> str:
    return "forward + backward" if cell.backward else "forward"


def _large_groups(results: Results) -> dict[tuple[str, str], Results]:
    groups: dict[tuple[str, str], dict[Cell, Race]] = {}
    for cell, race in results.items():
        if cell.is_large:
            groups.setdefault((cell.operator, _passes(cell)), {})[cell] = race
    return dict(groups)


def summary(results: Results) -> str:
    """Geometric means of the speedups, over the shapes of 64K elements or more."""
    threads = sorted({cell.threads for cell in results})
    has_compile = "compile" in _rivals(results)
    rows = []
    for key, group in _large_groups(results).items():
        parts = [[r for c, r in group.items() if c.dtype == "float32"]]
        parts += [[r for c, r in group.items() if c.dtype in ("bfloat16", "float16")]]
        parts += [[r for c, r in group.items() if c.threads == count] for count in threads]
        worst = min(_speedup(race, "aten") for race in group.values())
        against_aten = [_mean_speedup(part, "aten") for part in parts]
        compiled = [_mean_speedup(group.values(), "compile")] * has_compile
        rows.append([*key, *against_aten, f"{worst:.2f}", *compiled])
    header = ["Operator", "Pass", "Against ATen: float32", "16-bit"]
    header += [f"{count} thread{'s' * (count > 1)}" for count in threads]
    return _table([*header, "worst cell", *["Against torch.compile"] * has_compile], rows)


def further_summaries(results: Results) -> str:
    """A row for each of SUMMARIES that covers a cell that was timed."""
    rows = []
    for figure in SUMMARIES:
        races = [race for cell, race in results.items() if figure.covers(cell)]
        if races:
            value = figure.combine([_speedup(race, figure.rival) for race in races])
            rows.append([figure.name, f"{value:.2f}"])
    return _table(["All types and thread counts together", "Speedup"], rows)


def cells_as_csv(results: Results) -> str:
    """A line for each cell, with each contender's best time in microseconds."""
    names = ["ours", *_rivals(results), "copy"]
    lines = [["operator", "shape", "type", "pass", "threads", *names, "disturbed"]]
    for cell, race in results.items():
        times = [f"{race.seconds[n] * 1e6:.1f}" if n in race.seconds else "" for n in names]
        where = [cell.operator, cell.shape_name, cell.dtype, _passes(cell), str(cell.threads)]
        lines.append([*where, *times, str(int(race.disturbed))])
    return "".join(f"{','.join(line)}\n" for line in lines)


def chart(results: Results) -> str:
    """One dot for each cell of 64K elements or more, in a panel for each rival."""
    groups = _large_groups(results)
    rivals = _rivals(results)
    top, row_height, panel_width = 56, 22, 680 // len(rivals) - 40
    bottom = top + row_height * len(groups)

    def label(x: float, y: float, text: str, anchor: str = "middle", fill: str = "#222") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{fill}">{text}</text>'

    def position(left: int, speedup: float) -> float:
        return left + panel_width * min(max((math.log2(speedup) + 2) / 7, 0), 1)

    parts = [
        label(270 + 80 * i, 18, f"● {t}", "start", c) for i, (t, c) in enumerate(COLORS.items())
    ]
    for row, key in enumerate(groups):
        parts.append(label(250, top + row_height * row + 15, ", ".join(key), "end"))
    for index, (rival, title) in enumerate(rivals.items()):
        left = 270 + index * (panel_width + 40)
        parts.append(label(left + panel_width / 2, top - 10, f"Speedup over {title}"))
        for tick in (0.25, 0.5, 1, 2, 4, 8, 16, 32):
            x, stroke = position(left, tick), "#222" if tick == 1 else "#ddd"
            parts.append(f'<path d="M{x:.0f} {top}V{bottom}" stroke="{stroke}"/>')
            parts.append(label(x, bottom + 16, f"{tick}x{'+' * (tick == 32)}"))
        for row, group in enumerate(groups.values()):
            for cell, race in group.items():
                if rival in race.seconds:
                    x = position(left, _speedup(race, rival))
                    y = top + row_height * row + 7 + 4 * (list(COLORS).index(cell.dtype) % 3)
                    parts.append(
                        f'<circle cx="{x:.0f}" cy="{y}" r="2.2" fill="{COLORS[cell.dtype]}"/>'
                    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 940 {bottom + 28}" '
        'font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
