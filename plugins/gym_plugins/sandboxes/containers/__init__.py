"""The sandboxes `docker` and `podman`. `__init__.pyi` lists what other plugins may use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
