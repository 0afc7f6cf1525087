"""Plain text for terminals and pipes."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Names come from users' files, and a control character in one must not reach the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def money(amount: float) -> str:
    """With two decimals, or up to four where a small amount has them."""
    if abs(amount) >= 100:
        return f"{amount:,.2f}"
    text = f"{round(amount, 4) + 0.0:.4f}"
    return text[:-2] + text[-2:].rstrip("0")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns as kubectl aligns them."""
    lines = [[printable(str(cell)) for cell in row] for row in ([each.upper() for each in headers], *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
