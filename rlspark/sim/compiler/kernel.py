"""Compiles a traced function for this CPU, through llvmlite."""

import ctypes
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from llvmlite import binding as llvm
from msgspec import msgpack

from rlspark.sim.compiler.assembly import assemble
from rlspark.sim.compiler.cache import cache_key, load, save
from rlspark.sim.compiler.memory import Buffer, Rows
from rlspark.sim.compiler.program import Node, trace

log = logging.getLogger(__name__)

# LLVM takes about three seconds over so many operations.
_LONG_PROGRAM = 40_000

# A thread usually has a stack of 8 MB, which a kernel shares with its callers.
_MOST_SHARED_STACK = 2 * 2**20
_USUAL_STACK = 8 * 2**20
_stack_size = threading.Lock()


@cache
def native_width() -> int:
    """The number of float32 lanes in this CPU's vectors."""
    features = llvm.get_host_cpu_features()
    return 16 if features.get("avx512f") else 8 if features.get("avx") else 4


class Kernel:
    """The machine code of `function`, which reads and writes `arguments`. `width` is a power of two.

    With a `key` the code is kept on disk. The key holds all that the trace depends on, apart from the function's name
    and the source of `rlspark.sim`. Code that is found there is not traced, so `function` must leave nothing behind in
    Python. It can return plain data instead, which is kept too, as `notes`.
    """

    def __init__(
        self, function: Callable[[], object], arguments: Sequence[Buffer | Rows], width: int, key: bytes | None = None
    ) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        if key is None:
            entry = _compile(function, arguments, width)
        else:
            layout = function.__module__, function.__qualname__, [argument.size for argument in arguments], width
            name = cache_key(key, repr(layout).encode())
            entry = load(name) or b""
            if not entry:
                entry = _compile(function, arguments, width)
                save(name, entry)
        code, self._stack_bytes, self.notes = msgpack.decode(entry)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _this_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arguments))
        self._run = signature(self._engine.get_function_address("run"))

    def __call__(self, blocks: int, *addresses: int) -> None:
        """Runs on the arrays at `addresses`, one for each argument, without the GIL. Those of `Buffer.zeros` fit."""
        if self._stack_bytes <= _MOST_SHARED_STACK:
            self._run(blocks, *addresses)
            return
        # The pool waits for its thread even after Ctrl-C, so the arrays outlive the work on them.
        with ThreadPoolExecutor(1) as pool:
            with _stack_size:
                usual = threading.stack_size((self._stack_bytes // _USUAL_STACK + 2) * _USUAL_STACK)
                try:
                    run = pool.submit(self._run, blocks, *addresses)
                finally:
                    threading.stack_size(usual)
            run.result()


def _compile(function: Callable[[], object], arguments: Sequence[Buffer | Rows], width: int) -> bytes:
    """An object file, packed together with the bytes of its scratch space and what `function` returned."""
    notes = []
    block, uses = trace(lambda: notes.append(function()))
    if len(uses) > _LONG_PROGRAM:
        log.warning("Compiling the robot's physics (%s operations), once for this machine.", f"{len(uses):,}")
    machine = _this_machine()
    module = llvm.parse_assembly(assemble(block, uses, arguments, width))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Tracing has already done what most of LLVM's passes would, and they are slow on long functions.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return msgpack.encode((machine.emit_object(module), 4 * width * _scratch_vectors(block), *notes))


def _scratch_vectors(block: list[Node]) -> int:
    own = sum(node.operands[0] for node in block if node.operation == "allocate")
    return int(own) + sum(_scratch_vectors(node.body) for node in block if node.body)


def _this_machine() -> llvm.TargetMachine:
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=2, jit=True
    )
