"""Turn the bytes of any input file into text."""

from contextlib import suppress

# Best first. cp1252 is what Excel's plain "CSV" and Notepad's "ANSI" are in the West. Latin-1 never fails.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def as_text(data: bytes) -> str:
    """Without a byte-order mark. A file is not prose, so how much it looks like a language does not count."""
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    from charset_normalizer import from_bytes  # slow to load, and it decodes the file once for each encoding

    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    return str(min(matches, key=lambda match: min(map(_ENCODINGS.index, match.could_be_from_charset))))
