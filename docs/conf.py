"""Sphinx's settings. Every page is run as a notebook, so its outputs and figures are never out of date."""

import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent))

project = "nonconvex_jax"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "jupyter_execute"]
html_theme = "furo"
html_title = project
html_static_path = ["outputs.css"]
html_css_files = ["outputs.css"]

nb_custom_formats = {".md": "pages.as_notebook"}
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 300
nb_output_stderr = "remove"  # Progress bars.
nb_merge_streams = True
myst_heading_anchors = 3

default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {
    "members": True,
    # Public to the rest of the package, but not to its users.
    "exclude-members": "as_data, columns, diagnosed, from_columns, layout, links, locate, of, records, "
    "schema, tally, with_places",
}
napoleon_use_ivar = True


def setup(app: Any) -> None:
    def keep_bars(app: Any, kind: str, name: str, found: Any, options: Any, lines: list[str]) -> None:
        """Docstrings write a norm as |x|, which reStructuredText would take for a substitution."""
        lines[:] = [line.replace("|", "\N{DIVIDES}") for line in lines]

    app.connect("autodoc-process-docstring", keep_bars)
