"""Feature maps: from a state's inputs to the features that a learner weights."""

import lazy_loader

# Imported on first use, so that a fit with no map doesn't wait for the compiler to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
