"""Builds the site from the repository's root: sphinx-build -W -c docs . build/site"""

from sphinx.application import Sphinx

import fieldjax

project = "fieldjax"
release = fieldjax.__version__
root_doc = "docs/index"
include_patterns = ["docs/*.md", "colab/*.ipynb", "CHANGELOG.md", "fieldjax/data/README.md"]
exclude_patterns = ["build", ".venv*"]

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxcontrib.mermaid"]
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["mermaid"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the notebooks are committed with their outputs

default_role = "literal"
autodoc_default_options = {"members": True, "imported-members": True, "member-order": "bysource"}
autodoc_typehints = "none"  # the docstrings give shapes, which say more
autodoc_preserve_defaults = True
napoleon_use_ivar = True

html_theme = "furo"
html_title = "fieldjax"
html_show_copyright = False
html_copy_source = False


def _is_internal(app: object, what: str, name: str, member: object, *_: object) -> bool | None:
    """Leaves out scikit-learn's own methods, and those that only the pipelines call."""
    owner, _dot, method = getattr(member, "__qualname__", "").rpartition(".")
    if owner in ("FieldModel", "RegressionModel"):
        return method != "describe"
    if (getattr(member, "__module__", None) or "").startswith("sklearn.") or "_request" in name:
        return True
    if name == "__call__" and owner:
        return False
    return None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", _is_internal)
