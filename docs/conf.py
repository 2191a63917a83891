"""Sphinx's settings. `sphinx-build -W docs build/docs` builds the site, and runs the tutorial for it."""

from importlib.metadata import version as installed_version

project, release = "uda_lightning", installed_version("uda-lightning")
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", project, False
default_role = "literal"  # docstrings quote code as Markdown does
myst_heading_anchors = 3
autodoc_class_signature, autodoc_member_order, autodoc_inherit_docstrings = "mixed", "bysource", False
python_use_unqualified_type_names, maximum_signature_line_length = True, 100
napoleon_use_ivar = True
nb_execution_mode, nb_execution_timeout, nb_execution_in_temp, nb_execution_raise_on_error = "auto", 600, True, True
nb_merge_streams = True
