"""The vector registers of the processor that Numba compiles for, and every width that follows from them."""

import functools
from typing import NamedTuple

import numpy as np
from llvmlite import binding
from numba.core.registry import cpu_target
from numpy.typing import DTypeLike

CACHE_LINE_BYTES = 64
BLOCK_STEPS = 6
"""The rows of the blocked engine's register tile. Six is what BLIS and OpenBLAS fit into 16 registers."""

# NumPy aligns rows to 16 bytes, so most loads of 64 straddle two cache lines. That costs little in the first-level
# cache, but on a Zen 5 rows of 8 KB or more ran up to 1.5 times as fast in packs of 32 bytes.
_STREAMED_ROW_BYTES, _NARROW_PACK_BYTES = 8192, 32
_PROBE = "define <16 x float> @f(<16 x float> %x) { %y = fmul <16 x float> %x, %x\n ret <16 x float> %y }"


class InstructionSet(NamedTuple):
    name: str
    register_bytes: int
    registers: int

    def lanes(self, dtype: DTypeLike) -> int:
        """The numbers in one register."""
        return self.register_bytes // int(np.dtype(dtype).itemsize)

    def row_lanes(self, dtype: DTypeLike, feature_count: int, vector_count: int) -> int:
        """The features in a pack of the dense engine.

        Two registers to a pack give two chains of additions that don't wait on each other, if there is room for them.
        """
        itemsize = int(np.dtype(dtype).itemsize)
        if not _NARROW_PACK_BYTES < feature_count * itemsize < _STREAMED_ROW_BYTES:
            return min(self.register_bytes, _NARROW_PACK_BYTES) // itemsize
        registers = 2 if self.registers > 16 or vector_count <= 2 else 1
        return min(registers * self.register_bytes, CACHE_LINE_BYTES) // itemsize

    def slab_lanes(self, dtype: DTypeLike) -> int:
        """The predictions in the blocked engine's tile: a register each step and one for w, and one to broadcast."""
        return self.lanes(dtype) * ((self.registers - 1) // (BLOCK_STEPS + 1))

    @property
    def sweep_lanes(self) -> int:
        """The learners in a pack of the lanes engine, which keeps up to 16 packs live: sums, coefficients, vectors."""
        return self.lanes(np.float64) * (self.registers // 16)


@functools.cache
def target_of(triple: str, processor: str, features: str) -> InstructionSet:
    """Ask LLVM which registers it would use, since a processor's name implies features that no list shows."""
    if triple.startswith(("aarch64", "arm64")):
        return InstructionSet("NEON", 16, 32)
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=processor, features=features)
    assembly = machine.emit_assembly(binding.parse_assembly(_PROBE))
    if "zmm" in assembly:
        return InstructionSet("AVX-512", 64, 32)
    return InstructionSet("AVX2", 32, 16) if "ymm" in assembly else InstructionSet("128-bit", 16, 16)


TARGET = target_of(*cpu_target.target_context.codegen().magic_tuple())
