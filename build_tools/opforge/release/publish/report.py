"""The manifest for people: variant by Python by torch, in the terminal and as a page."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from string import Template
from urllib.parse import quote

from packaging.utils import canonicalize_name

from opforge.base import log
from opforge.release.publish.manifest import File, Manifest, Trial, Wheel

_Column = tuple[str, str, str]


def show(manifest: Manifest) -> None:
    """One line for each test, as a grid of them would be wider than a terminal."""
    rows = [("variant", "Python", "torch", "processor", "CPU code", "CUDA code")]
    for wheel in manifest["wheels"]:
        for trial in wheel["smoke"]:
            cpu = f"{trial['cpu']} ({trial['isa']})" if trial["isa"] else trial["cpu"]
            cuda = "-" if trial["cuda"] == "not built" else trial["cuda"]
            rows.append((_title(wheel), *_column(trial), cpu, cuda))
    _show_table(rows)
    log.say("")
    sizes = [(wheel["file"], _size(wheel["size"])) for wheel in manifest["wheels"]]
    _show_table([("wheel", "size"), *sizes])


def _show_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True))
        log.say(f"  {log.paint(line.rstrip(), 'dim') if row is rows[0] else line.rstrip()}")


def page(manifest: Manifest) -> str:
    wheels = manifest["wheels"]
    columns = list(dict.fromkeys(_column(trial) for wheel in wheels for trial in wheel["smoke"]))
    headings = [
        f"Python {escape(python)}<br>torch {escape(torch)}<br><small>{escape(processor)}</small>"
        for python, torch, processor in columns
    ]
    sdist = manifest["sdist"]
    return Template((Path(__file__).with_name("report.html")).read_text()).substitute(
        title=escape(f"{manifest['name']} {manifest['version']}"),
        matrix=_table(
            ["Variant", *headings],
            ([escape(_title(w)), *(_cell(w, column) for column in columns)] for w in wheels),
        ),
        files=_table(
            ["File", "Size", "SHA-256"],
            [
                _file_row(f"../../{w['index']}/{canonicalize_name(manifest['name'])}/", w)
                for w in wheels
            ]
            + [_file_row("", sdist)],
        ),
        builds=_table(
            ["Variant", "Commit", "Built by", "Toolchain", "CUDA architectures", "Flags on"],
            ([escape(text) for text in _build_row(wheel)] for wheel in wheels),
        ),
    )


def _title(wheel: Wheel) -> str:
    abi_tag = wheel["file"].split("-")[-2]
    notes = [abi_tag] if abi_tag.startswith("cp") else []
    notes += [wheel["index"]] if wheel["index"] != wheel["variant"] else []
    return f"{wheel['variant']} ({', '.join(notes)})" if notes else wheel["variant"]


def _column(trial: Trial) -> _Column:
    return trial["python"], trial["torch"], trial["processor"]


def _cell(wheel: Wheel, column: _Column) -> str:
    trial = next((trial for trial in wheel["smoke"] if _column(trial) == column), None)
    if trial is None:
        return '<span class="not-loaded">not tested</span>'
    isa = f" ({trial['isa']})" if trial["isa"] else ""
    parts = [("CPU", trial["cpu"], isa), ("CUDA", trial["cuda"], "")]
    return "<br>".join(
        f'<span class="{escape(outcome).replace(" ", "-")}">{code} {escape(outcome + note)}</span>'
        for code, outcome, note in parts
        if outcome != "not built"
    )


def _file_row(folder: str, file: File) -> list[str]:
    link = f'<a href="{quote(folder + file["file"])}">{escape(file["file"])}</a>'
    return [link, _size(file["size"]), f"<code>{escape(file['sha256'])}</code>"]


def _build_row(wheel: Wheel) -> list[str]:
    build = wheel["build"]
    commit = (wheel["commit"] or "none")[:12] + (", modified" if wheel["modified"] else "")
    nvcc = f", nvcc {build['cuda']}" if build["cuda"] else ""
    return [
        _title(wheel),
        commit,
        wheel["builder"],
        f"{build['compiler']}{nvcc}, torch {build['torch']}",
        " ".join(build["cuda_archs"]) or "none",
        ", ".join(name for name, on in build["flags"].items() if on) or "none",
    ]


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML already."""
    head = "".join(f'<th scope="col">{heading}</th>' for heading in headings)
    body = "".join(
        f'<tr><th scope="row">{first}</th>{"".join(f"<td>{cell}</td>" for cell in rest)}</tr>\n'
        for first, *rest in rows
    )
    return f"<table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}</tbody>\n</table>"


def _size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
