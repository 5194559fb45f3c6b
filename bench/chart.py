"""`python -m bench.chart` draws the first table of `docs/benchmarks.md`."""

import math
from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
WIDTH, ROW, TOP = 900, 24, 48
#: Where 1x is, and how far each doubling goes.
EVEN, DOUBLING = 490, 60
STYLE = """text { font: 13px sans-serif; fill: #1f2328 } line { stroke: #d0d7de }
.page { fill: #fff } .faster { fill: #1f6feb } .slower { fill: #d4730b }"""


def figures(page: str) -> list[tuple[str, float]]:
    """Each line's work, and how much faster we are."""
    lines = dropwhile(lambda line: not line.startswith("|"), page.splitlines())
    _, _, *rows = (line.split("|")[1:-1] for line in takewhile(str.strip, lines))
    cells = [[cell.strip(" *×").replace("`", "") for cell in row] for row in rows]
    return [(f"{work}: {peer}", float(speed)) for work, peer, *_, speed in cells]


def place(ratio: float) -> int:
    return round(EVEN + DOUBLING * math.log2(ratio))


def draw(page: str) -> str:
    rows = figures(page)
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}">',
        f'<style>{STYLE}</style><rect class="page" width="100%" height="100%"/>',
        '<text x="10" y="18">How many times as fast as its peer Anabranch is.</text>',
    ]
    for ratio in (0.5, 1, 2, 4, 8, 16, 32):
        x = place(ratio)
        parts.append(f'<line x1="{x}" x2="{x}" y1="{TOP - 4}" y2="{bottom}"/>')
        parts.append(f'<text x="{x}" y="{TOP - 8}" text-anchor="middle">{ratio}×</text>')
    for number, (label, speed) in enumerate(rows):
        y, (left, right) = TOP + ROW * number, sorted([EVEN, place(speed)])
        kind, width = "faster" if speed >= 1 else "slower", right - left or 1
        parts += [
            f'<text x="10" y="{y + 16}">{escape(label)}</text>',
            f'<rect class="{kind}" x="{left}" y="{y + 5}" width="{width}" height="14"/>',
            f'<text x="{WIDTH - 10}" y="{y + 16}" text-anchor="end">{speed:g}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "benchmarks.svg").write_text(draw((DOCS / "benchmarks.md").read_text()))
