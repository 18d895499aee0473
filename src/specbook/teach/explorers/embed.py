"""Turning an explorer's script into one self-contained output, which needs no kernel.

The output is a still picture, and a script that replaces it. The picture stays wherever scripts
do not run, such as in a notebook that JupyterLab does not yet trust.
"""

import base64
import html
import json
from importlib.resources import files
from typing import Any

from IPython.display import display
from matplotlib.figure import Figure

from specbook.api.view import COLOURS
from specbook.teach.figures.style import as_png
from specbook.teach.views import bundle

ALSO_NEEDS = {"roofline": ["fit.js"], "load": ["fit.js"]}


def markup(name: str, config: dict[str, Any], png: bytes, alt: str) -> str:
    """The HTML of the explorer whose script is `name`.js. That script's `build` gets `config`."""
    read = files("specbook.teach.explorers").joinpath
    parts = ["common.js", *ALSO_NEEDS.get(name, []), f"{name}.js", "common.css"]
    *scripts, css = (read(part).read_text(encoding="utf-8") for part in parts)
    script = "\n".join(scripts)
    palette = "".join(f"--{role}:{colour};" for role, colour in COLOURS.items())
    style = json.dumps(f":host{{{palette}}}{css}")
    picture = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return (
        # The last attribute stops JupyterLab from taking the keys for its own shortcuts.
        f'<div data-explorer="{name}" data-config="{html.escape(json.dumps(config))}" '
        'data-lm-suppress-shortcuts="true">'
        f'<img src="{picture}" alt="{html.escape(alt)}" style="max-width:100%">'
        "<p><em>This is a still picture. For the controls, choose Run ▸ Run All Cells. Or choose "
        "View ▸ Activate Command Palette and then Trust Notebook, which runs no cell.</em></p>"
        "</div>\n"
        f"<script>(() => {{\n{script}\n"
        f'mountAll("{name}", {style}, build);\n}})();</script>'
    )


def show_explorer(name: str, config: dict[str, Any], still: Figure, alt: str) -> None:
    png = as_png(still, scale=1)
    display(bundle(markup(name, config, png, alt), alt), raw=True)
