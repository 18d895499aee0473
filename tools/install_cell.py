# Installs the book's package if it is missing, as on Colab. `make stamp` writes this cell.
import importlib.util
import subprocess
import sys
from pathlib import Path

REPOSITORY = ""
VERSION = ""  # The one that this chapter was written for. Modules move from one to the next.

installed = importlib.util.find_spec("specbook")
if not (installed and installed.origin):  # A mere folder of that name has no origin.
    clones = [folder.parents[1] for folder in Path.cwd().glob("*/src/specbook")]
    uploads = [*Path.cwd().glob(f"specbook-{VERSION}-*.whl"), *clones]
    if not (uploads or REPOSITORY):
        raise RuntimeError(
            f"Upload the book's wheel or folder, version {VERSION}, to {Path.cwd()}."
        )
    origin = str(uploads[0]) if uploads else f"git+{REPOSITORY}@v{VERSION}"
    print(f"Installing specbook from {origin}")
    pip = subprocess.run([sys.executable, "-m", "pip", "install", origin], capture_output=True)
    if pip.returncode:
        raise RuntimeError(f"pip could not install it:\n{pip.stderr.decode(errors='replace')}")
    importlib.invalidate_caches()
if (found := importlib.import_module("specbook").__version__) != VERSION:
    raise RuntimeError(
        f"This chapter was written for specbook {VERSION}, and {found} is installed. Open the "
        f"chapter that came with {found}, or install {VERSION} and restart the kernel."
    )
