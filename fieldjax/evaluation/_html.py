"""The pieces of a page. Users' text is escaped here, and nowhere else."""

from html import escape
from typing import Any

import pandas as pd

_MOST_LINES = 1000
_CSS = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d232a; background: white;
  max-width: 62rem; margin: 0 auto; padding: 1rem 1rem 3rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; line-height: 1.2; margin-bottom: 0 }
h2 { font-size: 1.2rem; margin: 2.2rem 0 0; padding-top: 1rem; border-top: 1px solid #d8dde3 }
p { max-width: 46rem }
.answer { font-size: 1.15rem; background: #eef4fa; padding: .8rem 1rem; max-width: none }
.side { display: grid; gap: 1rem 2.5rem; align-items: start;
  grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr)) }
figure { margin: 0; max-width: 30rem }
figcaption { font-weight: 600; text-align: center }
svg { width: 100%; height: auto }
.table { overflow: auto; max-height: 36rem }
table { border-collapse: collapse; width: 100%; font-size: .9rem; overflow-wrap: normal;
  font-variant-numeric: tabular-nums }
th, td { padding: .25rem .4rem; text-align: right; border-bottom: 1px solid #e6e9ed }
th:first-child { text-align: left }
td { white-space: nowrap }
tbody th { font-weight: 400; max-width: 9rem; overflow-wrap: break-word }
thead th { font-weight: 500; color: #59626d;
  position: sticky; top: 0; background: white; vertical-align: bottom }
@media (max-width: 30rem) { table { font-size: .75rem } th, td { padding: .25rem .2rem } }
@media print { .table { max-height: none } figure { break-inside: avoid } }
"""


def document(title: str, *parts: str) -> str:
    head = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>\n<style>{_CSS}</style>\n<h1>{escape(title)}</h1>",
    ]
    return "\n".join([*head, *parts, "</html>\n"])


def highlighted(text: str) -> str:
    return f'<p class="answer">{escape(text)}</p>'


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def section(title: str, text: str, *parts: str) -> list[str]:
    return [f"<h2>{title}</h2>", paragraph(text), '<div class="side">', *parts, "</div>"]


def figure(svg: str, caption: str = "") -> str:
    return f"<figure>{caption and f'<figcaption>{escape(caption)}</figcaption>'}{svg}</figure>"


def table(values: pd.DataFrame, corner: str) -> str:
    def cells(tag: str, texts: Any) -> str:
        return "".join(f"<{tag}>{escape(str(text))}</{tag}>" for text in texts)

    lines = [
        f"<tr>{cells('th', [name])}{cells('td', line)}</tr>"
        for name, *line in values[:_MOST_LINES].itertuples()
    ]
    more = len(values) - len(lines)
    rest = paragraph(f"{more:,} more are left out. --json lists them all.") if more else ""
    head = f"<thead><tr>{cells('th', [corner, *values])}</tr></thead>"
    body = "\n".join(lines)
    return f'<div class="table" tabindex="0"><table>{head}<tbody>{body}</tbody></table>{rest}</div>'
