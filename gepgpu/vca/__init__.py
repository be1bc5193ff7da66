"""The virtual karyotype: gains and losses from expression alone (Zhou et al. 2012, Blood)."""

from gepgpu.vca.evaluation import evaluate
from gepgpu.vca.prediction import predict
from gepgpu.vca.training import train

__all__ = ["evaluate", "predict", "train"]
