"""The two ways that `evaluate` trains."""

from augpipe.search.trainers.base import Trainer
from augpipe.search.trainers.fine_tuner import FineTuner
from augpipe.search.trainers.scratch import ScratchTrainer

__all__ = ["FineTuner", "ScratchTrainer", "Trainer"]
