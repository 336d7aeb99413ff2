"""A PyTorch Lightning model zoo for image captioning.

The names in `__init__.pyi` are the whole public interface. Each is imported on first use, so `capzoo.score` never
loads torch.
"""

import lazy_loader

from capzoo.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
