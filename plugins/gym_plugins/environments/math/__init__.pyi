from .environment import Math as Math
