"""Learn long-term values from logged or streaming experience by temporal-difference methods."""

import lazy_loader

# The names are listed in __init__.pyi and imported on first use, so that `tdlab --help` loads no compiler.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
