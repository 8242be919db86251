"""Draws panels of horizontal bars as SVG."""

from html import escape

from timing import seconds

_PANEL_WIDTH, _LABELS, _BARS, _ROW, _TITLE, _MARGIN = 400, 125, 200, 24, 34, 16


def draw(panels, highlight, footnote):
    """`panels` maps a title to {name: seconds}. They stand two abreast, each on its own scale."""
    panel_height = _TITLE + _ROW * max(map(len, panels.values())) + _MARGIN
    width, height = 2 * _PANEL_WIDTH + _MARGIN, panel_height * ((len(panels) + 1) // 2) + 24
    parts = [f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>']
    for index, (title, bars) in enumerate(panels.items()):
        left, top = _MARGIN + index % 2 * _PANEL_WIDTH, index // 2 * panel_height
        parts.append(_text(left, top + 24, title, 'font-weight="bold"'))
        for row, (name, value) in enumerate(bars.items()):
            x, y = left + _LABELS, top + _TITLE + row * _ROW
            length = max(1, round(_BARS * value / max(bars.values())))
            colour = "#d9480f" if name == highlight else "#adb5bd"
            parts.append(_text(x - 8, y + 14, name, 'text-anchor="end"'))
            parts.append(f'<rect x="{x}" y="{y}" width="{length}" height="18" fill="{colour}"/>')
            parts.append(_text(x + length + 6, y + 14, seconds(value)))
    parts.append(_text(_MARGIN, height - 12, footnote, 'fill="#6c757d" font-size="12"'))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#212529">\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _text(x, y, text, attributes=""):
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
