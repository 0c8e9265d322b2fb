"""Draws a race's CPU rows as SVG: python tests/benchmarks/chart.py RESULT.json > speed.svg"""

import json
import sys
from pathlib import Path

LEFT, WIDTH, ROW, TOP = 120, 520, 26, 44


def chart(rows):
    ratios = {
        label.partition(",")[0]: (row["ratio"], row["best_peer"])
        for label, row in rows.items()
        if label.endswith("CPU ms")
    }
    scale = WIDTH / max(ratio for ratio, _ in ratios.values())
    height = TOP + ROW * len(ratios) + 28
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="790" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#222">'
    )
    yield '<rect width="100%" height="100%" fill="#fff"/>'
    yield f'<text x="{LEFT}" y="24" font-weight="bold">CPU of the best peer, over rai\'s</text>'
    for index, (name, (ratio, peer)) in enumerate(ratios.items()):
        y, length = TOP + ROW * index, round(ratio * scale)
        yield f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{name}</text>'
        yield f'<rect x="{LEFT}" y="{y}" width="{length}" height="18" fill="#3b78c4"/>'
        yield f'<text x="{LEFT + length + 6}" y="{y + 14}">{ratio:.2f}x ({peer})</text>'
    for mark in (1, 2):
        x = LEFT + round(mark * scale)
        yield f'<path d="M{x} {TOP - 6}V{height - 26}" stroke="#222" stroke-dasharray="3 3"/>'
        yield f'<text x="{x}" y="{height - 10}" text-anchor="middle">{mark}x</text>'
    yield "</svg>"


if __name__ == "__main__":
    print("\n".join(chart(json.loads(Path(sys.argv[1]).read_text())["rows"])))
