"""The manifest for people: variant by Python by torch, in the terminal and as a page."""

from collections.abc import Sequence
from html import escape
from urllib.parse import quote

from packaging.utils import canonicalize_name

from opforge.base.log import Logger, size_text
from opforge.package.record import BuildRecord
from opforge.release.publish import installing, markup
from opforge.release.publish.manifest import FileEntry, Manifest, SmokeTest, WheelEntry
from opforge.toolchain import accelerators
from opforge.verify.sizes import described


def show(manifest: Manifest, log: Logger) -> None:
    """Prints a line for each test, as a grid of them would be wider than a terminal."""
    tested = {gpu for wheel in manifest["wheels"] for test in _tests(wheel) for gpu in test.gpus}
    kinds = [item for item in accelerators.ALL if item in tested]
    for_gpus = [f"{accelerator.title} code" for accelerator in kinds]
    rows = [["variant", "Python", "torch", "processor", "CPU code", *for_gpus]]
    for wheel in manifest["wheels"]:
        for test in _tests(wheel):
            cpu = f"{test.cpu} ({test.isa})" if test.isa else test.cpu
            states = (test.gpus.get(kind, "not built") for kind in kinds)
            gpus = ["-" if state == "not built" else state for state in states]
            rows.append([_title(wheel), *_column(test), cpu, *gpus])
    _show_table(rows, log)
    log.say("")
    sizes = [("wheel", "size")]
    for wheel in manifest["wheels"]:
        sizes.append((wheel["file"], size_text(wheel["size"])))
        sizes += [(f"  {name}", text) for name, text in _libraries(wheel)]
    _show_table(sizes, log)


def _show_table(rows: Sequence[Sequence[str]], log: Logger) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True))
        log.say(f"  {log.paint(line.rstrip(), 'dim') if row is rows[0] else line.rstrip()}")


def page(manifest: Manifest) -> str:
    wheels = manifest["wheels"]
    columns = list(dict.fromkeys(_column(test) for wheel in wheels for test in _tests(wheel)))
    headings = [
        f"Python {escape(python)}<br>torch {escape(torch)}<br><small>{escape(processor)}</small>"
        for python, torch, processor in columns
    ]
    sdist = manifest["sdist"]
    title = f"{manifest['name']} {manifest['version']}"
    body = markup.filled(
        "report.html",
        title=escape(title),
        install=installing.section(manifest),
        matrix=markup.table(
            ["Variant", *headings],
            ([escape(_title(w)), *(_cell(w, column) for column in columns)] for w in wheels),
        ),
        files=markup.table(
            ["File", "Size", "SHA-256"],
            [
                _file_row(f"../../{w['index']}/{canonicalize_name(manifest['name'])}/", w)
                for w in wheels
            ]
            + [_file_row("", sdist)],
        ),
        libraries=markup.table(
            ["Variant", "Library", "Size"],
            ([*map(escape, (_title(w), *row))] for w in wheels for row in _libraries(w)),
        ),
        builds=markup.table(
            ["Variant", "Commit", "Built by", "Toolchain", "GPU architectures", "Flags on"],
            ([escape(text) for text in _build_row(wheel)] for wheel in wheels),
        ),
    )
    return markup.document(f"{title}: release report", body, depth=2)


def _title(wheel: WheelEntry) -> str:
    abi_tag = wheel["file"].split("-")[-2]
    notes = [platform] if (platform := wheel["build"].get("platform")) else []
    notes += [abi_tag] if abi_tag.startswith("cp") else []
    notes += [wheel["index"]] if wheel["index"] != wheel["variant"] else []
    return f"{wheel['variant']} ({', '.join(notes)})" if notes else wheel["variant"]


def _libraries(wheel: WheelEntry) -> list[tuple[str, str]]:
    return [(name, described(parts)) for name, parts in wheel.get("libraries", {}).items()]


def _tests(wheel: WheelEntry) -> list[SmokeTest]:
    return [SmokeTest.from_json(stored) for stored in wheel["smoke"]]


def _column(test: SmokeTest) -> tuple[str, ...]:
    return test.python, test.torch, test.processor


def _cell(wheel: WheelEntry, column: tuple[str, ...]) -> str:
    test = next((test for test in _tests(wheel) if _column(test) == column), None)
    if test is None:
        return '<span class="not-loaded">not tested</span>'
    badges = [_badge("CPU", test.cpu, f" ({test.isa})" if test.isa else "")]
    badges += [_badge(gpu.title, state) for gpu, state in test.gpus.items() if state != "not built"]
    return "<br>".join(badges)


def _badge(code: str, state: str, note: str = "") -> str:
    return f'<span class="{escape(state).replace(" ", "-")}">{code} {escape(state + note)}</span>'


def _file_row(folder: str, file: FileEntry) -> list[str]:
    target = file.get("url") or quote(folder + file["file"])
    link = f'<a href="{escape(target)}">{escape(file["file"])}</a>'
    return [link, size_text(file["size"]), f"<code>{escape(file['sha256'])}</code>"]


def _build_row(wheel: WheelEntry) -> list[str]:
    build = BuildRecord.from_json(wheel["build"])
    gpu = build.gpu_code
    commit = (wheel["commit"] or "none")[:12] + (", modified" if wheel["modified"] else "")
    toolkit = f", {gpu.accelerator.compiler_name} {gpu.version}" if gpu else ""
    return [
        _title(wheel),
        commit,
        wheel["builder"],
        f"{build.compiler}{toolkit}, torch {build.torch}",
        " ".join(gpu.architectures) if gpu else "none",
        ", ".join(name for name, on in build.flags.items() if on) or "none",
    ]
