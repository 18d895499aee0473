"""The integer product as it is written for Arm, compiled for Arm and run under `qemu-user`."""

import shutil
import subprocess

import numpy
import pytest
import torch
from llvmlite import binding, ir
from numba.core import cgutils

from backends.cpu.quantised_cases import extreme_inputs, integer_product, whole_inputs, whole_weight
from specbook.backends.cpu.activations import ROUNDED_BYTES, write_rounding
from specbook.backends.cpu.instructions import INSTRUCTION_SETS
from specbook.backends.cpu.integer_tile import PanelWriter
from specbook.backends.cpu.packed import IntegerWeight
from specbook.backends.cpu.writing import INDEX, at, times
from specbook.backends.quantised import BLOCK, FORMATS

PROGRAMS = ("qemu-aarch64", "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld")
pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, PROGRAMS)), reason="needs qemu-user and binutils-aarch64-linux-gnu"
)

TOKENS = 5
INPUTS = 512
# The program has one stretch of memory, with these parts.
PANEL, X, ROUNDED, Y, END = range(0, 5 * 16384, 16384)
START = f"""
    .globl _start
_start:
    mov x0, #0              // read(standard input, memory, END)
    ldr x1, =memory
    ldr x2, ={END}
    mov x8, #63
    svc #0
    ldr x0, =memory
    bl product
    mov x0, #1              // write(standard output, memory + Y, END - Y)
    ldr x1, =memory + {Y}
    ldr x2, ={END - Y}
    mov x8, #64
    svc #0
    mov x0, #0              // exit(0)
    mov x8, #93
    svc #0
    .comm memory, {END}, 64
"""


def product_code(format, cpu):
    """A function that rounds the inputs [blocks, tokens, BLOCK] and multiplies one panel."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INDEX]), "product")
    code = ir.IRBuilder(function.append_basic_block())
    (memory,) = function.args
    with cgutils.for_range(code, INDEX(TOKENS * INPUTS // BLOCK)) as block:
        source = at(code, memory, X, times(code, block.index, 4 * BLOCK))
        place = at(code, memory, ROUNDED, times(code, block.index, ROUNDED_BYTES))
        write_rounding(code, source, place, INDEX(format.zero), INDEX(format.group))
    panel, x, y = (at(code, memory, offset) for offset in (PANEL, ROUNDED, Y))
    row_bytes = INDEX(4 * cpu.integer_panel)
    PanelWriter(code, format, cpu).write(panel, x, INDEX(INPUTS), INDEX(TOKENS), y, row_bytes)
    code.ret_void()
    return binding.parse_assembly(str(module))


def build(format, cpu, folder):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = ",".join(f"+{name}" for name in cpu.needs)
    arm = binding.Target.from_triple("aarch64-linux-gnu")
    machine = arm.create_target_machine(features=features, codemodel="small")
    (folder / "product.o").write_bytes(machine.emit_object(product_code(format, cpu)))
    (folder / "start.s").write_text(START)
    subprocess.run([PROGRAMS[1], "start.s", "-o", "start.o"], cwd=folder, check=True)
    subprocess.run([PROGRAMS[2], "start.o", "product.o", "-o", "program"], cwd=folder, check=True)
    return machine.emit_assembly(product_code(format, cpu))


def run(folder, processor, weight, x, cpu):
    memory = numpy.zeros(END, numpy.uint8)
    panel = IntegerWeight(weight, cpu).panels[0]
    memory[PANEL : PANEL + len(panel)] = panel
    blocks = x.unflatten(1, (-1, BLOCK)).transpose(0, 1).flatten().numpy().view(numpy.uint8)
    memory[X : X + len(blocks)] = blocks
    memory.tofile(folder / "memory")
    with (folder / "memory").open("rb") as file:
        command = [PROGRAMS[0], "-cpu", processor, folder / "program"]
        written = subprocess.run(command, stdin=file, capture_output=True, check=True).stdout
    y = numpy.frombuffer(written, numpy.float32, TOKENS * cpu.integer_panel)
    return torch.tensor(y).view(TOKENS, -1)


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize(("name", "processor"), [("NEON dot", "max"), ("NEON", "cortex-a53")])
def test_arm_gives_the_exact_sums(format, name, processor, tmp_path):
    cpu = INSTRUCTION_SETS[name]
    assembly = build(format, cpu, tmp_path)
    assert ("sdot" in assembly) == (name == "NEON dot")

    x = torch.cat([whole_inputs(TOKENS - 2, INPUTS), extreme_inputs(INPUTS)])
    for codes in (None, 0, 2**format.bits - 1):
        weight = whole_weight(format, cpu.integer_panel, INPUTS, codes)
        y = run(tmp_path, processor, weight, x, cpu)
        assert torch.equal(y.double(), integer_product(x, weight).double())
