"""Compiles a traced function for this CPU, through llvmlite."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache

from llvmlite import binding as llvm

from rlspark.sim.compiler.assembly import assemble
from rlspark.sim.compiler.memory import Buffer, Rows
from rlspark.sim.compiler.program import trace


@cache
def native_width() -> int:
    """The number of float32 lanes in this CPU's vectors."""
    features = llvm.get_host_cpu_features()
    return 16 if features.get("avx512f") else 8 if features.get("avx") else 4


class Kernel:
    """The machine code of `function`, which reads and writes `arguments`. `width` is a power of two."""

    def __init__(self, function: Callable[[], None], arguments: Sequence[Buffer | Rows], width: int) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=2, jit=True
        )
        module = llvm.parse_assembly(assemble(*trace(function), arguments, width))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # Tracing has already done what most of LLVM's passes would, and they are slow on long functions.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arguments))
        self._run = signature(self._engine.get_function_address("run"))

    def __call__(self, blocks: int, *addresses: int) -> None:
        """Runs on the arrays at `addresses`, one for each argument, without the GIL. Those of `Buffer.zeros` fit."""
        self._run(blocks, *addresses)
