"""How well a model does on fields that it never saw: scores, intervals, a verdict and a report."""

from fieldjax.evaluation._evaluation import Evaluation
from fieldjax.evaluation._held_out import evaluate, score

__all__ = ["Evaluation", "evaluate", "score"]
