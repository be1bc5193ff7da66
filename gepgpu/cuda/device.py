"""Everything that the kernels ask of CuPy: arrays, copies and checked launches."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gepgpu.cuda import program
from gepgpu.cuda.program import BLOCK_THREADS, Parameter

DeviceArray: TypeAlias = Any

OUT_OF_MEMORY = 2  # both cudaErrorMemoryAllocation and CUDA_ERROR_OUT_OF_MEMORY


@contextmanager
def _memory_errors() -> Iterator[None]:
    """CuPy's pool raises MemoryError, but its runtime and driver calls raise a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        if getattr(error, "status", None) != OUT_OF_MEMORY:
            raise
        raise MemoryError(str(error)) from None


class Device:
    """The current CUDA device."""

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self._modules: dict[str, Any] = {}
        self._functions: dict[str, Any] = {}
        self._compiling = Lock()

    def put(self, array: NDArray[Any]) -> DeviceArray:
        with _memory_errors():
            return self._cupy.asarray(np.ascontiguousarray(array))

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> DeviceArray:
        with _memory_errors():
            return self._cupy.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> DeviceArray:
        with _memory_errors():
            return self._cupy.zeros(shape, dtype)

    def set(self, array: DeviceArray, values: NDArray[Any]) -> None:
        array.set(np.ascontiguousarray(values))

    def get(self, array: DeviceArray) -> NDArray[Any]:
        host: NDArray[Any] = array.get()
        return host

    def free_bytes(self) -> int:
        """With what CuPy's pool holds unused, which the driver counts as taken."""
        unused = self._cupy.get_default_memory_pool().free_bytes()
        return int(self._cupy.cuda.runtime.memGetInfo()[0] + unused)

    def description(self) -> str:
        runtime = self._cupy.cuda.runtime
        card = runtime.getDeviceProperties(runtime.getDevice())
        return (
            f"{card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB, "
            f"compute capability {card['major']}.{card['minor']}"
        )

    def launch(self, name: str, threads: int, *arguments: Any) -> None:
        """Run a kernel on at least ``threads`` threads. ``None`` is a null pointer.

        CuPy checks no argument, so each is checked here against the kernel's declaration.
        """
        unit, parameters = program.kernels()[name]
        if len(arguments) != len(parameters):
            raise TypeError(f"{name} takes {len(parameters)} arguments, not {len(arguments)}")
        checked = tuple(map(self._checked, parameters, arguments))
        with self._compiling, _memory_errors():
            if unit not in self._modules:
                code = program.source(unit)
                self._modules[unit] = self._cupy.RawModule(code=code, options=program.OPTIONS)
            if name not in self._functions:
                self._functions[name] = self._modules[unit].get_function(name)
        if threads:
            with _memory_errors():
                self._functions[name]((-(-threads // BLOCK_THREADS),), (BLOCK_THREADS,), checked)

    def _checked(self, parameter: Parameter, argument: Any) -> Any:
        name, dtype, pointer = parameter
        if not pointer:
            if dtype.kind == "i" and isinstance(argument, int | np.integer):
                return dtype.type(int(argument))  # raises where it does not fit
            if dtype.kind == "f" and isinstance(argument, int | float | np.floating):
                return dtype.type(argument)
            raise TypeError(f"{name} must be one {dtype}, not {type(argument).__name__}")
        if argument is None:
            return np.uint64(0)
        if not isinstance(argument, self._cupy.ndarray):
            raise TypeError(f"{name} must be on the device, not {type(argument).__name__}")
        if argument.dtype != dtype:
            raise TypeError(f"{name} must hold {dtype}, not {argument.dtype}")
        if not argument.flags.c_contiguous:
            raise TypeError(f"{name} must be contiguous")
        return argument
