"""Named config overrides, repeated over seeds and splits, and compared with error bars."""

from stripjax.studies.study import Budget, Row, Study, figures
from stripjax.studies.trainer import Trainer

__all__ = ["Budget", "Row", "Study", "Trainer", "figures"]
