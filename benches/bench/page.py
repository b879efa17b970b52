"""Puts a run's figures into docs/performance.md, and draws docs/performance.svg."""

import argparse
import math
import re
from html import escape
from pathlib import Path

from bench.report import CPU_LIMITS, TABLES, cpu_ratio, table
from bench.results import Results
from bench.scenarios import KINDS, WAYS

DOCS = Path(__file__).parents[2] / "docs"
# The chart's measures, in pixels.
WIDTH, LEFT, ROW = 720, 190, 22


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run page", description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=DOCS / "performance.json")
    data = parser.parse_args().data
    if not data.is_file():
        parser.error(f"there is no {data}; `benches/run --out {data}` writes it")
    results, page = Results.load(data), DOCS / "performance.md"
    parts = {name: table(rows(results)) for name, rows in TABLES.items()}
    parts["machine"] = f"These figures are from a machine with {results.machine}."
    marked = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    text = marked.sub(
        lambda it: f"<!-- {it[1]} -->\n{parts[it[1]]}\n<!-- end -->", page.read_text()
    )
    page.write_text(text)
    (DOCS / "performance.svg").write_text(chart(results))
    for trial, failure in results.failures.items():
        print(f"the trial {trial} failed: {failure}")


def chart(results: Results) -> str:
    ratios = {(kind, way): cpu_ratio(results, kind, way) for kind in KINDS for way in WAYS}
    ratios = {key: ratio for key, ratio in ratios.items() if not math.isnan(ratio)}
    scale = (WIDTH - LEFT - 60) / max(*ratios.values(), *CPU_LIMITS.values())
    shapes, y = [label(16, 26, "CPU per call, in times that of an nginx that inspects nothing")], 44
    for kind, title in zip(
        KINDS, ("Reads, journaled", "Effects, two durable commits"), strict=True
    ):
        top = y = y + ROW
        shapes.append(label(16, top - 8, title, 'font-weight="bold"'))
        texts = []
        for way in (way for way in WAYS if (kind, way) in ratios):
            ratio = ratios[kind, way]
            colour = "#2f6fb3" if round(ratio, 2) <= CPU_LIMITS[kind] else "#b35c1e"
            size = f'width="{ratio * scale:.0f}" height="{ROW - 5}"'
            shapes.append(f'<rect x="{LEFT}" y="{y}" {size} fill="{colour}"/>')
            texts.append(label(LEFT - 8, y + 13, WAYS[way].title, 'text-anchor="end"'))
            texts.append(label(LEFT + 6, y + 13, f"{ratio:.2f}", 'fill="#fff"'))
            y += ROW
        for ratio, name in ((1.0, "nginx"), (CPU_LIMITS[kind], f"target, {CPU_LIMITS[kind]:g}")):
            x = round(LEFT + ratio * scale)
            shapes.append(f'<path d="M{x} {top - 4}V{y}" stroke="#222" stroke-dasharray="3 3"/>')
            texts.append(label(x, top - 8, name, 'text-anchor="middle"'))
        shapes += texts
        y += 14
    head = f'viewBox="0 0 {WIDTH} {y}" width="{WIDTH}" font-family="sans-serif" font-size="13"'
    ground = f'<rect width="{WIDTH}" height="{y}" fill="#fff"/>'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', ground, *shapes, "</svg>\n"]
    )


def label(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'


if __name__ == "__main__":
    main()
