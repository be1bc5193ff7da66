"""Gene expression profiling of cancer cohorts, on CUDA or on the CPU."""

from gepgpu.cohort import Cohort
from gepgpu.conversion import convert
from gepgpu.copy_number.correlate import correlate
from gepgpu.engine.doctor import doctor
from gepgpu.errors import BackendError, ClusterError, GepgpuError, InputError
from gepgpu.example.demo import demo
from gepgpu.example.simulate import simulate
from gepgpu.result import Result
from gepgpu.signatures.signature import Signature
from gepgpu.survival.challenge import challenge
from gepgpu.survival.scan import scan
from gepgpu.version import __version__

__all__ = [
    "BackendError",
    "ClusterError",
    "Cohort",
    "GepgpuError",
    "InputError",
    "Result",
    "Signature",
    "__version__",
    "challenge",
    "convert",
    "correlate",
    "demo",
    "doctor",
    "scan",
    "simulate",
]
