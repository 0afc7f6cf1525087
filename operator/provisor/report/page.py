"""The parts of a self-contained page. Any text is escaped unless it is already `Html`."""

import math
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files

from provisor.report.text import decimals, money, printable

PAGE_ROWS = 25
_MOST_BARS = 8
_TIME_UNITS = ((86400, "d"), (3600, "h"), (60, "m"))
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _EDGE = 960, 280, 64, 28, 12


class Html(str):
    """Markup that we wrote."""


def _text(value: object) -> str:
    return value if isinstance(value, Html) else escape(printable(str(value)))


def tag(name: str, /, *content: object, **attributes: object) -> Html:
    """An attribute's `_` is written as `-`, and `class_` as `class`. One that is None is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(str(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{written}>{''.join(map(_text, content))}</{name}>")


def page(title: str, subtitle: str, *parts: Html) -> str:
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    header = tag("header", tag("p", "provisor", class_="brand"), tag("h1", title), tag("p", subtitle))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">{tag("title", f"provisor: {title}")}'
        f"<style>{style}</style><noscript><style>tr[hidden]{{display:table-row}}</style></noscript></head>\n"
        f"<body>{tag('main', header, *parts)}\n<script>{script}</script></body></html>"
    )


def section(title: str, *parts: Html) -> Html:
    return tag("section", tag("h2", title), *parts)


def columns(*sections: Html) -> Html:
    """Side by side, where the window is wide enough."""
    return tag("div", *sections, class_="columns")


def note(text: str) -> Html:
    return tag("p", text, class_="note")


def figures(items: Iterable[tuple[str, object, str]]) -> Html:
    """The headline numbers: a label, a value and a remark for each."""
    cards = (
        tag("div", tag("dt", label), tag("dd", value), tag("dd", remark, class_="note"))
        for label, value, remark in items
    )
    return tag("dl", *cards, class_="figures")


def meter(share: float | None) -> Html:
    """A share from 0 to 1, as a table cell's content."""
    if share is None:
        return Html("")
    return tag("span", f"{share:.0%}", class_="meter", style=f"--fill:{min(1, share):.1%}")


def folded(summary: object, names: Iterable[str]) -> Html:
    """A list that opens on a click. A table's filter finds its names even while it is shut."""
    return tag("details", tag("summary", summary), tag("p", ", ".join(names)))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    """Sorted by a click on a header. A long one is also filtered and shown a page at a time."""
    lines = list(rows)
    if not lines:
        return note("None.")
    kinds = ["number" if isinstance(cell, int | float) else None for cell in lines[0]]
    places = [
        decimals(cell for cell in column if isinstance(cell, float)) for column in zip(*lines, strict=True)
    ]
    head = (tag("th", tag("button", name), class_=kind) for name, kind in zip(headers, kinds, strict=True))
    body = (
        tag(
            "tr",
            *(
                tag("td", _number(cell, exact), class_=kind)
                for cell, kind, exact in zip(row, kinds, places, strict=True)
            ),
            hidden="" if index >= PAGE_ROWS else None,
        )
        for index, row in enumerate(lines)
    )
    grid = tag("table", tag("thead", tag("tr", *head)), tag("tbody", *body))
    return tag("div", tag("div", grid, class_="scroll"), class_="table", data_rows=PAGE_ROWS)


def _number(cell: object, places: int) -> object:
    return money(cell, places) if isinstance(cell, float) else f"{cell:,}" if isinstance(cell, int) else cell


def bars(items: Iterable[tuple[str, float]], unit: str = "") -> Html:
    """The largest first. A long tail is added up."""
    ranked = sorted(items, key=lambda each: -each[1])
    if len(ranked) > _MOST_BARS:
        tail = ranked[_MOST_BARS - 1 :]
        ranked[_MOST_BARS - 1 :] = [(f"{len(tail):,} others", sum(value for _, value in tail))]
    largest = max((value for _, value in ranked), default=0) or 1
    cells = (
        cell
        for label, value in ranked
        for cell in (
            tag("span", label, title=label),
            tag("i", style=f"width:{max(0, value) / largest:.1%}"),
            tag("b", _number(value, 2 if largest >= 1 else 4), f" {unit}" if unit else ""),
        )
    )
    return tag("div", *cells, class_="bars")


def chart(series: Mapping[str, Sequence[tuple[float, float]]], unit: str = "") -> Html:
    """Step lines over time. Each point is the seconds from the start and the value from then on."""
    points = [point for line in series.values() for point in line]
    start = min((x for x, _ in points), default=0.0)
    span = max((x for x, _ in points), default=0.0) - start or 1.0
    rise = _round_step(max((y for _, y in points), default=0.0) / 4)
    top = rise * max(1, math.ceil(max((y for _, y in points), default=0.0) / rise))

    def across(seconds: float) -> float:
        return round(_LEFT + seconds / span * (_WIDTH - _LEFT - 2 * _EDGE), 1)

    def up(value: float) -> float:
        return round(_HEIGHT - _BOTTOM - value / top * (_HEIGHT - _BOTTOM - _EDGE), 1)

    marks = []
    for value in (rise * step for step in range(round(top / rise) + 1)):
        marks.append(tag("path", d=f"M{_LEFT} {up(value)}H{across(span)}", class_="grid"))
        marks.append(tag("text", f"{value:,g}", x=_LEFT - 8, y=up(value) + 4, text_anchor="end"))
    size, letter = next((each for each in _TIME_UNITS if span >= 2 * each[0]), (1, "s"))
    every = max(1.0, _round_step(span / size / 8))
    for count in (every * step for step in range(int(span / size / every) + 1)):
        marks.append(
            tag("text", f"{count:g}{letter}", x=across(count * size), y=_HEIGHT - 8, text_anchor="middle")
        )
    legend = [tag("span", unit, class_="note")] if unit else []
    for index, (name, line) in enumerate(series.items()):
        colour = f"series-{index % 4}"
        if line:
            # Points that fall on one spot add nothing but bytes.
            spots = dict.fromkeys((across(x - start), up(y)) for x, y in line)
            path = "M{} {}".format(*next(iter(spots))) + "".join(f"H{x}V{y}" for x, y in spots)
            marks.append(tag("path", d=path, class_=f"line {colour}"))
        legend.append(tag("span", name, class_=f"key {colour}"))
    picture = tag("svg", *marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=", ".join(series))
    return tag("figure", tag("figcaption", *legend), picture)


def _round_step(least: float) -> float:
    """The smallest of 1, 2, 5, 10 ... that is at least this."""
    if least <= 0:
        return 1.0
    power = 10.0 ** math.floor(math.log10(least))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= least)
