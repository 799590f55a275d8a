"""Tables of text cells, shown in a terminal, in a notebook, or as a DataFrame."""

import html
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Sequence[str]]
# A table, whose first row is its header, or lines of prose.
Section = Rows | Sequence[str]


class Shown:
    """A result whose `_sections` are its report, both as text and in a notebook."""

    def _sections(self) -> list[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())


def as_text(sections: Sequence[Any]) -> str:
    return "\n\n".join("\n".join(s if isinstance(s[0], str) else align(s)) for s in sections if s)


def as_html(sections: Sequence[Any]) -> str:
    """Every cell is escaped, and hidden from MathJax, so that users' labels stay text."""

    def row(cells: Sequence[str], tag: str) -> str:
        sides = ["left", *["right"] * (len(cells) - 1)]
        styles = (f"text-align: {side}; padding: 0.1em 0.6em; white-space: nowrap" for side in sides)
        tagged = (f'<{tag} style="{s}">{html.escape(c)}</{tag}>' for c, s in zip(cells, styles))
        return f"<tr>{''.join(tagged)}</tr>"

    def section(lines: Any) -> str:
        if isinstance(lines[0], str):
            return f"<p>{'<br>'.join(map(html.escape, lines))}</p>"
        body = "".join(row(cells, "td") for cells in lines[1:])
        return f"<table><thead>{row(lines[0], 'th')}</thead><tbody>{body}</tbody></table>"

    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(section(s) for s in sections if s)}</div>'


def align(rows: Rows) -> list[str]:
    """A text table: the first column flush left, the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    cells = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return ["   ".join(row).rstrip() for row in cells]


def dataframe(data: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Any:
    return optional_import("pandas", extra="pandas").DataFrame(data)


def optional_import(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise ImportError(
            f"{package} is missing; install it with: pip install 'nonconvex-jax[{extra}]'"
        ) from error
