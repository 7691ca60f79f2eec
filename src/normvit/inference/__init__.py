"""Inference-only copies of models."""

from normvit.inference.convert import optimize

__all__ = ["optimize"]
