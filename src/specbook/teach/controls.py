"""Controls that rerun a real model on the reader's own prompt. They need a running kernel."""

import html
import os
from typing import Any

import ipywidgets
from IPython.display import display

from specbook.api.prompt import as_request
from specbook.api.view import html_block
from specbook.bench.survey import drafter_of_depth
from specbook.core import Model
from specbook.teach.runs import timeline_html
from specbook.timing.timeline import Timeline, timed_generate


class Playground(ipywidgets.VBox):
    """A prompt, a few settings, and the coloured answer."""

    def __init__(self, target: Model, draft: Model, prompt: str, temperature: float) -> None:
        self.target, self.draft = target, draft
        depths = [("adaptive", None), ("0 (plain)", 0), *((str(k), k) for k in range(1, 13))]
        self.prompt = ipywidgets.Textarea(prompt, description="prompt", layout={"width": "95%"})
        self.k = ipywidgets.Dropdown(options=depths, value=4, description="guesses")
        self.temperature = ipywidgets.FloatSlider(temperature, max=2, description="temperature")
        self.length = ipywidgets.IntSlider(48, min=8, max=256, step=8, description="tokens")
        self.button = ipywidgets.Button(description="Write")
        self.answer = ipywidgets.HTML()
        self.button.on_click(self.write)
        settings = [self.prompt, self.k, self.temperature, self.length]
        super().__init__([*settings, self.button, self.answer])

    def write(self, _: Any = None) -> None:
        self.button.disabled = True
        try:
            if not self.prompt.value.strip():
                raise ValueError("Type a prompt first.")
            timed_generate(
                self.target,
                as_request(self.target, self.prompt.value),
                drafter_of_depth(self.draft, self.k.value),
                on_round=self._draw,
                max_new_tokens=self.length.value,
                temperature=self.temperature.value,
            )
        except ValueError as error:  # Raised from a click, it would go to a log that nobody reads.
            self.answer.value = html_block(html.escape(str(error)))
        finally:
            self.button.disabled = False

    def _draw(self, so_far: Timeline) -> None:
        result = so_far.result
        rate = f"{result.accepted} of {result.examined} examined guesses accepted"
        self.answer.value = timeline_html(so_far) + html_block(rate)


def playground(target: Model, draft: Model, prompt: str, temperature: float = 0.0) -> None:
    """Show the controls, starting from this prompt and temperature."""
    # A stored widget is only an error message, so `make notebooks` turns them off.
    if os.environ.get("SPECBOOK_WIDGETS") == "off":
        print("Run this cell in JupyterLab to get a prompt box and sliders.")
    else:
        display(Playground(target, draft, prompt, temperature))
