"""The site's settings, for Sphinx. `make docs` builds it."""

import fastcrf

project, release = "fastcrf", fastcrf.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxarg.ext"]
html_theme, html_title = "furo", "fastcrf"
html_show_copyright = False
myst_heading_anchors = 3
highlight_language = "none"  # an indented block is an equation

default_role = "code"
autodoc_default_options = {"members": True, "inherited-members": "tuple, dict, Module"}
autodoc_member_order = "bysource"
# The docstrings need no large download.
autodoc_mock_imports = ["torch", "transformers", "fastcrf._torch"]
autodoc_typehints = "none"  # the docstrings give the types in words
napoleon_use_ivar = True
napoleon_use_rtype = False
napoleon_use_param = False  # or the words of a type would be taken for links
