"""Writing AVX-512 kernels in LLVM's IR, and running them on torch's threads.

All memory is counted in *words* of 32 bits. A word is a float32, or a pair of bfloat16 values.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from llvmlite import binding, ir

LANES = 16
INDEX, WORD, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
WORDS, FLOATS = ir.VectorType(WORD, LANES), ir.VectorType(FLOAT, LANES)
ALL_LANES, USUAL_ROUNDING, ROUND_DOWN = (
    ir.IntType(16)(-1),
    WORD(4),
    WORD(9),
)  # as Intel's intrinsics take them

type Value = Any  # of the IR. Where an index is wanted, a Python int will do.


def _index(value: Value) -> Value:
    return INDEX(value) if isinstance(value, int) else value


class Code(ir.IRBuilder):
    """llvmlite's builder, with loops and with the vector operations that our kernels need."""

    def loop(
        self, start: Value, stop: Value, step: int, body: Callable[..., Any], state: Sequence[Value] = ()
    ) -> list[Value]:
        """`for i in range(start, stop, step): state = body(i, *state)`. The range must not be empty."""
        before, inside, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.branch(inside)
        self.position_at_end(inside)
        initial = [_index(start), *state]
        variables = [self.phi(value.type) for value in initial]
        state = list(body(*variables) or ())
        following = self.add(variables[0], INDEX(step))
        for variable, first, later in zip(variables, initial, [following, *state], strict=True):
            variable.add_incoming(first, before)
            variable.add_incoming(later, self.block)
        self.cbranch(self.icmp_signed("<", following, _index(stop)), inside, after)
        self.position_at_end(after)
        return state

    def index(self, *terms: Value) -> Value:
        """The sum of the terms, of which a tuple stands for a product."""
        total = INDEX(0)
        for term in terms:
            total = self.add(total, self.mul(*map(_index, term)) if isinstance(term, tuple) else _index(term))
        return total

    def smaller(self, a: Value, b: Value) -> Value:
        return self.select(self.icmp_signed("<", _index(a), _index(b)), _index(a), _index(b))

    def at(self, pointer: Value, *terms: Value) -> Value:
        """The address `index(*terms)` words after `pointer`."""
        return self.gep(pointer, [self.index(*terms)])

    def words_at(self, address: Value) -> Value:
        return self.inttoptr(address, WORD.as_pointer())

    def scratch(self, words: int) -> Value:
        """Memory on the stack."""
        with self.goto_block(self.function.entry_basic_block):
            self.position_at_start(self.block)
            memory = self.alloca(WORD, INDEX(words))
        memory.align = 4 * LANES
        return memory

    def read(self, pointer: Value, kind: ir.Type = FLOATS) -> Value:
        return self.load(self.bitcast(pointer, kind.as_pointer()), align=4)

    def write(self, pointer: Value, value: Value) -> None:
        self.store(value, self.bitcast(pointer, value.type.as_pointer()), align=4)

    def broadcast(self, scalar: Value) -> Value:
        vector = self.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, WORD(0))
        return self.shuffle_vector(vector, vector, WORDS(0))

    def larger(self, a: Value, b: Value) -> Value:
        return self.select(self.fcmp_ordered(">", a, b), a, b)

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        return self._intrinsic("fma.v16f32", a, b, c)

    def add_pair_products(self, sums: Value, a: Value, b: Value) -> Value:
        """`sums + a.low * b.low + a.high * b.high` for words of two bfloat16 values: VDPBF16PS."""
        return self._intrinsic("x86.avx512bf16.dpbf16ps.512", sums, a, b)

    def pair(self, low: Value, high: Value, rounded: bool = True) -> Value:
        """Two vectors of floats as one of bfloat16 pairs. Unless `rounded`, they are truncated."""
        low, high = (self.add(self.bitcast(x, WORDS), WORDS(0x8000 * rounded)) for x in (low, high))
        return self.or_(self.lshr(low, WORDS(16)), self.and_(high, WORDS(-0x10000)))

    def exp2(self, x: Value) -> Value:
        """2 ** x to within 0.01%, as 2 ** floor(x) times a cubic in the rest."""
        rest = self._intrinsic("x86.avx512.mask.reduce.ps.512", x, ROUND_DOWN, x, ALL_LANES, USUAL_ROUNDING)
        power = FLOATS(0.07706704)
        for coefficient in (0.22764499, 0.69511679, 1.0):
            power = self.multiply_add(power, rest, FLOATS(coefficient))
        return self._intrinsic("x86.avx512.mask.scalef.ps.512", power, x, x, ALL_LANES, USUAL_ROUNDING)

    def _intrinsic(self, name: str, *arguments: Value) -> Value:
        name, kind = f"llvm.{name}", ir.FunctionType(FLOATS, [x.type for x in arguments])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, kind, name), arguments)


class Kernel:
    """Machine code for a CPU with AVX-512 BF16.

    Args:
        write: writes the code of one task, given a Code, the task's number and the `arguments` integers.
    """

    def __init__(self, write: Callable[..., None], arguments: int):
        module = ir.Module()
        kind = ir.FunctionType(ir.VoidType(), [INDEX, INDEX, INDEX.as_pointer()])
        function = ir.Function(module, kind, "kernel")
        code, (begin, end, given) = Code(function.append_basic_block()), function.args
        values = [code.load(code.gep(given, [INDEX(i)])) for i in range(arguments)]
        code.loop(begin, end, 1, lambda task: write(code, task, *values))
        code.ret_void()

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        target = binding.Target.from_triple(binding.get_process_triple())
        features = "+avx512f,+avx512dq,+avx512bw,+avx512vl,+avx512bf16"
        machine = target.create_target_machine(features=features, jit=True)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
        self._engine.finalize_object()
        self._address = self._engine.get_function_address("kernel")
        # From torch's stable ABI. Threads of our own would compete with torch's, which spin while they wait.
        self._parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
        self._parallel_for.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2

    def __call__(self, tasks: int, *arguments: int) -> None:
        if self._parallel_for(0, tasks, 1, self._address, (ctypes.c_int64 * len(arguments))(*arguments)):
            raise RuntimeError("torch could not run a kernel")
