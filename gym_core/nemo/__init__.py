"""All that exists only for NeMo Gym: its configs, its four server types, their routes, and its older programs.

The names in `__init__.pyi` are public. They are those through which trainers start NeMo Gym and collect from it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
