"""Predict every signal of a stream at several horizons, online."""

from tdlab.streams.scoring import Score, realised_returns
from tdlab.streams.stream import Stream

__all__ = ["Score", "Stream", "realised_returns"]
