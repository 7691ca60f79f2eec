"""`optimize`, which makes a fast, inference-only copy of a model."""

from normvit.inference.convert import optimize

__all__ = ["optimize"]
