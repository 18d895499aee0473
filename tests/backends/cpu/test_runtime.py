"""Threads, workers and the disk cache. Each needs a process of its own."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import specbook
from specbook.backends.cpu import instructions, runtime

PRELUDE = """
import sys, torch
import specbook as sb

def write(_=None):
    result = sb.generate(model, [3, 1, 4], sb.ModelDrafter(model, 3), max_new_tokens=20)
    assert result.acceptance_rate == 1
    return result.tokens

torch.set_num_threads(2)
model = sb.load(sys.argv[1], device="cpu")
"""
ONE_PRODUCT = """
import torch
from specbook.backends.cpu.linear import TunedLinear
print(TunedLinear(torch.ones(1, 3))(torch.ones(3)).item())
"""


@pytest.fixture
def run(tmp_path, tiny_llama):
    def run(*sources, **variables):
        (tmp_path / "script.py").write_text("\n".join(map(textwrap.dedent, sources)))
        command = [sys.executable, tmp_path / "script.py", tiny_llama[0]]
        environment = os.environ | {"NUMBA_NUM_THREADS": "2"}
        environment |= {name: str(value) for name, value in variables.items()}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        if "No threading layer could be loaded" in done.stderr:
            pytest.skip("this threading layer is not installed")
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.mark.parametrize("layer", ["omp", "workqueue", "tbb"])
def test_python_threads_and_workers_write_the_same_text(run, layer):
    script = """
    import multiprocessing, numba
    from concurrent.futures import ThreadPoolExecutor

    assert model.kernel == "tuned"
    if __name__ == "__main__":
        wanted = write()
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(write, range(9))) == [wanted] * 9
        for method in ("fork", "spawn") if sys.platform == "linux" else ("spawn",):
            with multiprocessing.get_context(method).Pool(1) as pool:
                assert pool.apply_async(write).get(timeout=120) == wanted
        print(model.kernel, numba.threading_layer(), torch.get_num_threads())
    """
    done = run(PRELUDE, script, NUMBA_THREADING_LAYER=layer)
    assert done.stdout.split() == ["tuned", layer, "2"]


def test_it_follows_pytorchs_thread_count_and_leaves_it_alone(run):
    script = """
    import torch
    torch.set_num_threads(1)
    from specbook.backends.cpu.threads import THREADS
    print(torch.get_num_threads())
    for wanted in (1, 2, 3, 1):
        torch.set_num_threads(wanted)
        print(THREADS.count(), torch.get_num_threads())
    """
    assert run(script).stdout.splitlines() == ["1", "1 1", "2 2", "2 3", "1 1"]


def test_it_compiles_once_and_says_so(run, tmp_path):
    first, second = (run(ONE_PRODUCT, NUMBA_CACHE_DIR=tmp_path / "cache") for _ in range(2))
    assert first.stderr.count("Compiling the tuned kernel") == 1
    assert "Compiling" not in second.stderr
    assert first.stdout == second.stdout == "3.0\n"


def add_one(x):
    return x + 1


def with_a_hole(content):
    """Still a sound pickle, but with zeros in the middle of its machine code."""
    start = len(content) // 3
    return content[:start] + bytes(64) + content[start + 64 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda content: content[:-40], lambda _: b"garbage" * 9, with_a_hole],
    ids=["empty", "truncated", "garbage", "hole"],
)
def test_a_damaged_cache_is_rebuilt(suffix, damage, tmp_path, monkeypatch):
    monkeypatch.setattr(runtime.numba.config, "CACHE_DIR", str(tmp_path))
    first, second, third = (runtime.compiled()(add_one) for _ in range(3))
    assert first(1) == 2
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert second(1) == third(1) == 2
    assert not second.stats.cache_hits
    assert third.stats.cache_hits


def test_a_full_disk_does_not_stop_a_compiled_function(tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(runtime.numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(os, "replace", full)
    assert runtime.compiled()(add_one)(1) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="its user cache cannot be moved")
def test_it_runs_where_nothing_can_be_written(run, tmp_path):
    package, ignore = Path(specbook.__file__).parent, shutil.ignore_patterns("__pycache__")
    shutil.copytree(package, tmp_path / "specbook", ignore=ignore)
    # A file where the folder should be stops the root user too, whom permissions do not.
    (blocked := tmp_path / "specbook" / "backends" / "cpu" / "__pycache__").touch()
    done = run(ONE_PRODUCT, HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR="")
    assert done.stdout == "3.0\n"
    assert "Compiling" in done.stderr


@pytest.mark.parametrize(
    ("sabotage", "variables", "cause"),
    [
        ("import sys; sys.modules['numba'] = None", {}, "import of numba halted"),
        ("", {"NUMBA_DISABLE_JIT": 1}, "NUMBA_DISABLE_JIT"),
    ],
)
def test_without_numba_it_says_so_once_and_is_portable(run, sabotage, variables, cause):
    script = "print(model.kernel, sb.load(sys.argv[1], device='cpu').kernel, len(write()))"
    done = run(sabotage, PRELUDE, script, **variables)
    assert done.stdout == "portable portable 20\n"
    assert done.stderr.count("portable kernel") == 1
    assert cause in done.stderr


def test_numba_is_imported_only_for_the_tuned_kernel(run):
    script = """
    import sys
    import specbook as sb
    for kernel in ("portable", "tuned"):
        print("numba" in sys.modules)
        sb.load(sys.argv[1], device="cpu", kernel=kernel).forward([1])
    print("numba" in sys.modules)
    """
    assert run(script).stdout.split() == ["False", "False", "True"]


@pytest.mark.parametrize(
    ("machine", "has_neon"), [("arm64", True), ("aarch64", True), ("AMD64", False)]
)
def test_arm_has_neon_even_where_llvm_lists_no_features(machine, has_neon, monkeypatch):
    monkeypatch.setattr(instructions.codegen, "get_host_cpu_features", lambda: "")
    monkeypatch.setattr(runtime.numba.config, "CPU_FEATURES", None)
    monkeypatch.setattr(instructions.platform, "machine", lambda: machine)
    assert ("neon" in instructions.cpu_features()) == has_neon
