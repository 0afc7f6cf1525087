"""The pages of the manual, and the fenced blocks in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    """(page:number, text) of each block in that language."""
    for page in PAGES:
        found = re.findall(rf"^( *)```{language}\n(.*?)^\1```", page.read_text(), re.MULTILINE | re.DOTALL)
        for number, (indent, text) in enumerate(found, 1):
            yield f"{page.name}:{number}", re.sub(f"^{indent}", "", text, flags=re.MULTILINE)
