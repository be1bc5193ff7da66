"""Gene expression profiling of cancer cohorts, on CUDA or on the CPU."""

from gepgpu import vca
from gepgpu.clinical.incidence import incidence
from gepgpu.clinical.model import model
from gepgpu.clinical.tree import tree
from gepgpu.cohort import Cohort
from gepgpu.conversion import convert
from gepgpu.copy_number.correlate import correlate
from gepgpu.copy_number.segment import segment
from gepgpu.engine.doctor import doctor
from gepgpu.errors import BackendError, ClusterError, GepgpuError, InputError
from gepgpu.example.demo import demo
from gepgpu.example.simulate import simulate
from gepgpu.result import Result
from gepgpu.signature.catalogue import signatures
from gepgpu.signature.definition import Signature
from gepgpu.survival.challenge import challenge
from gepgpu.survival.cutpoint import cutpoint
from gepgpu.survival.discover import discover
from gepgpu.survival.scan import scan
from gepgpu.survival.score import score
from gepgpu.two_class.classify import classify
from gepgpu.two_class.compare import compare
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
    "classify",
    "compare",
    "convert",
    "correlate",
    "cutpoint",
    "demo",
    "discover",
    "doctor",
    "incidence",
    "model",
    "scan",
    "score",
    "segment",
    "signatures",
    "simulate",
    "tree",
    "vca",
]
