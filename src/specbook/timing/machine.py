"""The hardware and software that a measurement was made on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil
import torch

from specbook.version import __version__


def hardware(device: torch.device) -> dict[str, str | int | float | None]:
    accelerator = None if device.type == "cpu" else device.type
    return {
        "cpu": _cpu_name(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else accelerator,
        "system": f"{platform.system()} {platform.machine()}",
    }


def versions() -> dict[str, str]:
    # PyTorch's own string also names its build, such as the CUDA version.
    libraries = {"torch": str(torch.__version__), "transformers": version("transformers")}
    return {"specbook": __version__, "python": platform.python_version(), **libraries}


def bytes_in_use(device: torch.device) -> int:
    """The memory that this process holds now: on the card for CUDA, and otherwise in all."""
    if device.type == "cuda":
        return torch.cuda.memory_reserved(device)
    return psutil.Process().memory_info().rss


def describe(device: torch.device) -> str:
    """The machine in a few words."""
    facts = hardware(device)
    return str(facts["gpu"] or f"{facts['cpu']}, {facts['threads']} threads")


def _cpu_name() -> str:
    # On Linux, `platform` knows only the architecture.
    info = Path("/proc/cpuinfo")
    if info.exists():
        named = re.search(r"model name\s*: (.+)", info.read_text())
        if named:
            return named[1]
    return platform.processor() or platform.machine()
