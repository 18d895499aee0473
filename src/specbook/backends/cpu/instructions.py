"""The kinds of CPU that the kernel is written for, and which of them this is."""

import platform
from typing import NamedTuple

import numba
from numba.core import codegen


class InstructionSet(NamedTuple):
    """What a kind of CPU can do, and the sizes that suit its registers.

    Attributes:
        needs: The features that it must have, under LLVM's names.
        lanes: How many float32 numbers make one vector.
        float_tile: The most tokens whose sums fit in registers, at two vectors for each.
        integer_panel: How many outputs an integer product works on at once.
        dot: How it multiplies bytes: a name in `dots.py`.
    """

    name: str
    needs: set[str]
    lanes: int
    float_tile: int
    integer_panel: int
    dot: str

    @property
    def float_panel(self) -> int:
        return 2 * self.lanes


# A float tile holds two vectors of sums for each token, two of weights, and one input: 27 of
# AVX-512's 32 registers, or 15 of AVX2's 16. NEON's 32 are half as wide, and go in pairs.
# An integer panel takes eight registers for each vector of outputs.
_BEST_FIRST = (
    InstructionSet("AVX-512 VNNI", {"avx512bw", "avx512vnni"}, 16, 12, 32, dot="vnni 512"),
    InstructionSet("AVX-512", {"avx512bw"}, 16, 12, 32, dot="pairs 512"),
    InstructionSet("AVX-VNNI", {"avx2", "avxvnni"}, 8, 6, 8, dot="vnni 256"),
    InstructionSet("AVX2", {"avx2"}, 8, 6, 8, dot="pairs 256"),
    InstructionSet("NEON dot", {"neon", "dotprod"}, 8, 6, 8, dot="sdot"),
    InstructionSet("NEON", {"neon"}, 8, 6, 4, dot="plain"),
    InstructionSet("plain", set(), 4, 5, 4, dot="plain"),
)
INSTRUCTION_SETS = {each.name: each for each in _BEST_FIRST}


def cpu_features() -> set[str]:
    """The features that numba compiles for, under LLVM's names, such as "avx2"."""
    listed = numba.config.CPU_FEATURES  # None, unless the user has set NUMBA_CPU_FEATURES.
    if listed is None:
        listed = codegen.get_host_cpu_features()
    features = {name[1:] for name in listed.split(",") if name.startswith("+")}
    # Every 64-bit Arm has NEON, but LLVM lists it only where the system says so.
    if platform.machine().lower() in ("aarch64", "arm64"):
        features.add("neon")
    return features


FEATURES = cpu_features()
THIS_CPU = next(each for each in _BEST_FIRST if each.needs <= FEATURES)
READS_FLOAT16 = bool(FEATURES & {"f16c", "neon"})
