"""Plain text for terminals and pipes."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.json import encode


def printable(text: str) -> str:
    """Names come from users' files, and a control character in one must not reach the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def decimals(amounts: Iterable[float]) -> int:
    """For a column of money: two, or up to four where small amounts have them."""
    small = {round(each, 4) for each in amounts if abs(each) < 10} | {0.0}
    return next(count for count in (2, 3, 4) if all(round(each, count) == each for each in small))


def money(amount: float, places: int | None = None) -> str:
    places = decimals([amount]) if places is None else places
    return f"{round(amount, places) + 0.0:,.{places}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns as kubectl aligns them."""
    lines = [[printable(str(cell)) for cell in row] for row in ([each.upper() for each in headers], *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def json_text(document: Mapping[str, object]) -> str:
    """JSON with each item of a list on a line of its own, for grep and diff."""

    def written(value: object) -> bytes:
        if isinstance(value, list) and value:
            return b"[\n    %b\n  ]" % b",\n    ".join(map(encode, value))
        return encode(value)

    members = (b"  %b: %b" % (encode(name), written(value)) for name, value in document.items())
    return (b"{\n%b\n}" % b",\n".join(members)).decode()
