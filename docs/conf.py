"""Sphinx's settings. Every page is run as a notebook, so its outputs and figures are never out of date."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

project = "nonconvex_jax"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = project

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
    "exclude-members": "columns, from_columns, tally, locate, diagnosed, schema, layout, of, records, as_data, "
    "with_places, links",
}
napoleon_use_ivar = True
