from .environment import Math as Math
from .latex import no_python as no_python
