"""The parts of the package that the tools use.

Each is loaded from its file. Importing the package would import PyTorch, and the site is stamped
where there is none.
"""

from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

SOURCE = Path(__file__).parents[1] / "src" / "specbook"


def _load(name: str) -> ModuleType:
    spec = spec_from_file_location(name, SOURCE / f"{name}.py")
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


VERSION = _load("version").__version__
write_whole = _load("files").write_whole
