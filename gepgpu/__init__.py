"""Gene expression profiling of cancer cohorts, on CUDA or on the CPU.

Each name is loaded when it is first used, so that ``gepgpu --help`` needs no numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gepgpu.errors import BackendError, ClusterError, GepgpuError, InputError
from gepgpu.version import __version__

if TYPE_CHECKING:
    from gepgpu import vca as vca
    from gepgpu.clinical.incidence import incidence as incidence
    from gepgpu.clinical.model import model as model
    from gepgpu.clinical.tree import tree as tree
    from gepgpu.cohort import Cohort as Cohort
    from gepgpu.conversion import convert as convert
    from gepgpu.copy_number.correlate import correlate as correlate
    from gepgpu.copy_number.segment import segment as segment
    from gepgpu.engine.doctor import doctor as doctor
    from gepgpu.example.demo import demo as demo
    from gepgpu.example.simulate import simulate as simulate
    from gepgpu.instruments.mas5 import mas5 as mas5
    from gepgpu.instruments.nanostring import nanostring as nanostring
    from gepgpu.result import Result as Result
    from gepgpu.signature.catalogue import signatures as signatures
    from gepgpu.signature.definition import Signature as Signature
    from gepgpu.survival.challenge import challenge as challenge
    from gepgpu.survival.cutpoint import cutpoint as cutpoint
    from gepgpu.survival.discover import discover as discover
    from gepgpu.survival.scan import scan as scan
    from gepgpu.survival.score import score as score
    from gepgpu.two_class.classify import classify as classify
    from gepgpu.two_class.compare import compare as compare

_HOMES = {
    "Cohort": "cohort",
    "Result": "result",
    "Signature": "signature.definition",
    "challenge": "survival.challenge",
    "classify": "two_class.classify",
    "compare": "two_class.compare",
    "convert": "conversion",
    "correlate": "copy_number.correlate",
    "cutpoint": "survival.cutpoint",
    "demo": "example.demo",
    "discover": "survival.discover",
    "doctor": "engine.doctor",
    "incidence": "clinical.incidence",
    "mas5": "instruments.mas5",
    "model": "clinical.model",
    "nanostring": "instruments.nanostring",
    "scan": "survival.scan",
    "score": "survival.score",
    "segment": "copy_number.segment",
    "signatures": "signature.catalogue",
    "simulate": "example.simulate",
    "tree": "clinical.tree",
}
__all__ = [
    "BackendError",
    "ClusterError",
    "GepgpuError",
    "InputError",
    "__version__",
    "vca",
    *_HOMES,
]


def __getattr__(name: str) -> object:
    if name == "vca":
        return import_module("gepgpu.vca")
    if name not in _HOMES:
        raise AttributeError(f"module 'gepgpu' has no attribute {name!r}")
    return getattr(import_module(f"gepgpu.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
