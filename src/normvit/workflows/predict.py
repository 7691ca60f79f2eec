"""Runs a trained model on images."""

from normvit.serving.loading import is_exported, load
from normvit.serving.predictor import Predictor

__all__ = ["Predictor", "is_exported", "load"]
