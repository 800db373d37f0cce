"""The ratios of a comparison as bars on a logarithmic scale, in SVG."""

from html import escape
from math import log10

from benchmarks.tables import figure

_LEFT, _DECADE, _TOP, _ROW = 290, 130, 64, 28
_LOWEST, _HIGHEST = -2, 2
_COLOURS = "#7fb2dd", "#1f5c99", "#0b2a4a"


def _x(ratio):
    return round(_LEFT + (min(max(log10(ratio), _LOWEST), _HIGHEST) - _LOWEST) * _DECADE)


def _text(x, y, text, anchor="start", size=12):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="{size}">{escape(text)}</text>'


def _box(x, y, width, height, colour):
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def draw(ratios):
    """`ratios` are by number of messages, then by work."""
    works = list(dict.fromkeys(work for each in ratios.values() for work in each))
    bottom, even = _TOP + _ROW * len(works), _x(1)
    width, height, bar = _x(10**_HIGHEST) + 50, bottom + 30, (_ROW - 6) // len(ratios)
    parts = [_box(0, 0, width, height, "#fff")]
    parts.append(_text(16, 24, "Best peer ÷ jmapd: to the right of 1, jmapd is ahead", size=15))
    keys = [*zip(_COLOURS, (f"{count:,} messages" for count in ratios), strict=False)]
    for place, (colour, name) in enumerate([*keys, ("#c8401e", "Target")]):
        parts += _box(16 + 150 * place, 36, 10, 10, colour), _text(32 + 150 * place, 45, name)
    for power in range(_LOWEST, _HIGHEST + 1):
        x = _x(10**power)
        parts.append(_box(x, _TOP - 4, 1, bottom - _TOP + 4, "#ddd" if power else "#333"))
        parts.append(_text(x, bottom + 16, f"{10**power:g}", "middle"))
    for row, work in enumerate(works):
        top = _TOP + _ROW * row
        parts.append(_text(_LEFT - 10, top + 15, work.title, "end"))
        parts.append(_box(_x(work.target) - 1, top - 1, 2, _ROW - 4, "#c8401e"))
        for place, (colour, its) in enumerate(zip(_COLOURS, ratios.values(), strict=False)):
            end, y = _x(its[work]), top + bar * place
            parts.insert(-1, _box(min(end, even), y, abs(end - even), bar - 1, colour))
            parts.insert(-1, _text(width - 10, y + bar - 2, figure(its[work]), "end", 10))
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
    return "\n".join([f'<svg {frame} font-family="sans-serif">', *parts, "</svg>\n"])
