"""Bagged Bayesian inference, with its stability measured and guaranteed.

The public names are listed in ``__init__.pyi``, and each is imported when first used.
"""

import lazy_loader

from bayesbag.common.caches import provide_folders

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

provide_folders()
