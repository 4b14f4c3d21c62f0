"""Estimators with state."""

import lazy_loader

# Imported on first use, so that least squares doesn't wait for the compiler to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
