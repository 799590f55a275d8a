"""A page of plain Markdown as a notebook, in which each block of Python is a cell."""

import re
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
# A fenced block, or a line that only links to one of the examples.
_CODE = re.compile(
    r"^```python\n(.*?)^```$|^\[[^\]\n]*\]\(\.\./(examples/\w+\.py)\)$", re.DOTALL | re.MULTILINE
)


def split(page: str) -> tuple[list[str], list[str]]:
    """The prose and the code, which alternate. There is one more piece of prose."""
    pieces = _CODE.split(page)
    return pieces[::3], [
        block or (ROOT / file).read_text() for block, file in zip(pieces[1::3], pieces[2::3])
    ]


def as_notebook(page: str) -> Any:
    from nbformat import v4

    prose, code = split(page)
    cells = [v4.new_markdown_cell(prose[0])]
    for block, after in zip(code, prose[1:]):
        cells += [v4.new_code_cell(block.strip()), v4.new_markdown_cell(after)]
    kernel = {"name": "python3", "display_name": "Python", "language": "python"}
    settings = {} if code else {"execution_mode": "off"}
    return v4.new_notebook(cells=cells, metadata={"kernelspec": kernel, "mystnb": settings})
