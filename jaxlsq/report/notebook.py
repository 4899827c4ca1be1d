"""A fit's summary as HTML, for notebooks."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from jaxlsq.report.summary import summarized

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

# Without these classes a notebook would typeset whatever lies between two dollar signs.
_LITERAL = "tex2jax_ignore mathjax_ignore"


def fit_html(fit: "Fit") -> str:
    title, rows, measures, notes = summarized(fit)
    parts = [f"<p><b>{escape(title)}</b></p>"]
    if rows:
        body = "".join(_row(row, "td") for row in rows[1:])
        parts.append(f"<table><thead>{_row(rows[0], 'th')}</thead><tbody>{body}</tbody></table>")
    parts += [f"<p>{'<br>'.join(map(escape, lines))}</p>" for lines in (measures, notes) if lines]
    return f'<div class="{_LITERAL}">{"".join(parts)}</div>'


def _row(cells: Sequence[str], tag: str) -> str:
    sides = ["left"] + ["right"] * (len(cells) - 1)
    pairs = zip(sides, map(escape, cells), strict=True)
    inner = "".join(f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in pairs)
    return f"<tr>{inner}</tr>"
