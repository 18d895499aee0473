"""A peer for the benchmark: a `llama-server` of llama.cpp that the user has started.

It knows the server's HTTP interface. How the server drafts is up to the flags it was started with.
"""

import json
from http.client import HTTPException
from pathlib import PureWindowsPath
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import torch

from specbook.core import Model, Sampling

ANSWER_SECONDS = 10
WRITING_SECONDS = 3600
PROBE = "Once upon a time, 12 llamas"


def sampler_fields(sampling: Sampling) -> dict[str, Any]:
    """Left alone, llama.cpp makes cuts of its own, and applies the temperature after them."""
    if sampling.greedy:
        return {"temperature": 0}
    return {
        "temperature": float(sampling.temperature),
        "top_k": int(sampling.top_k or 0),
        "top_p": float(sampling.top_p or 1),
        "min_p": float(sampling.min_p or 0),
        "samplers": ["temperature", "top_k", "top_p", "min_p"],
    }


class LlamaServer:
    """The server at `address`, such as "http://127.0.0.1:8080" or "localhost:8080"."""

    dtype = torch.float16
    """Its cache is in 16 bits by default, which sets how much rounding to allow for."""

    def __init__(self, address: str, sampling: Sampling | None = None) -> None:
        self.sampling = sampling or Sampling()
        address = address.strip()
        parts = urlsplit(address if "://" in address else f"http://{address}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"{address!r} is not an address such as http://127.0.0.1:8080")
        # Chat clients are given the address with /v1 on the end, so that is the one people have.
        path = parts.path.rstrip("/").removesuffix("/v1")
        self.url = f"{parts.scheme}://{parts.netloc}{path}"
        facts = self._ask("/props", "model_path")
        model_file = PureWindowsPath(str(facts["model_path"])).name  # Splits at either slash.
        self.description = f"build {facts.get('build_info', 'unknown')}, serving {model_file}"

    def check(self, target: Model) -> None:
        """Raise a `ValueError` if the server would take `target`'s ids for other tokens."""
        if target.tokenizer is None:
            return
        theirs = self._ask("/tokenize", "tokens", {"content": PROBE})["tokens"]
        if theirs != target.tokenizer.encode(PROBE, add_special_tokens=False):
            raise ValueError(f"the model at {self.url} has another tokenizer than {target.name}")

    def generate(self, prompt: list[int], max_new_tokens: int) -> list[int]:
        """The new tokens, chosen as our `sampling` would choose them."""
        request = {
            "prompt": prompt,
            "n_predict": max_new_tokens,
            **sampler_fields(self.sampling),
            "repeat_penalty": 1,
            "cache_prompt": False,  # Every time in the race includes the whole prompt pass.
            "return_tokens": True,
        }
        tokens = self._ask("/completion", "tokens", request, WRITING_SECONDS)["tokens"]
        if not (isinstance(tokens, list) and tokens and all(type(t) is int for t in tokens)):
            raise ValueError(f"the llama-server at {self.url} returned no token ids: update it")
        return tokens

    def _ask(
        self, path: str, wanted: str, content: object = None, seconds: float = ANSWER_SECONDS
    ) -> dict[str, Any]:
        """The server's reply at `path`, which must have the key `wanted`."""
        body = None if content is None else json.dumps(content).encode()
        request = Request(self.url + path, body, {"Content-Type": "application/json"})
        try:
            with urlopen(request, timeout=seconds) as response:
                reply = json.load(response)
        except HTTPError as error:
            said = error.read(300).decode(errors="replace")
            raise ValueError(f"{request.full_url} answered {error.code}: {said!r}") from error
        except (OSError, HTTPException, ValueError) as error:
            raise ValueError(f"no llama-server answers at {self.url}: {error!r}") from error
        if not (isinstance(reply, dict) and wanted in reply):
            raise ValueError(f"{self.url} is not a llama-server: {path} gave no {wanted}")
        return reply
