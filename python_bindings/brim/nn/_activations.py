"""Activation layers. `inplace` is accepted so that PyTorch's models run as written: no operator changes its input."""

from brim.nn._layer import Layer

__all__ = ["ELU", "GELU", "LeakyReLU", "LogSoftmax", "ReLU", "SiLU", "Sigmoid", "Softmax", "Softplus", "Tanh"]


class ReLU(Layer):
    """max(input, 0)"""

    _kind = "ReLU"

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)


class LeakyReLU(Layer):
    """The input, times `negative_slope` where it is negative."""

    _kind = "LeakyReLU"

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope, inplace=inplace)


class ELU(Layer):
    """The input, or alpha * (exp(input) - 1) where it is negative."""

    _kind = "ELU"

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class GELU(Layer):
    """The input times the normal distribution function, exact or in the "tanh" form."""

    _kind = "GELU"

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)


class SiLU(Layer):
    """input * sigmoid(input)"""

    _kind = "SiLU"

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)


class Softplus(Layer):
    """log(1 + exp(beta * input)) / beta, or the input above `threshold`."""

    _kind = "Softplus"

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta=beta, threshold=threshold)


class Tanh(Layer):
    """The hyperbolic tangent."""

    _kind = "Tanh"

    def __init__(self) -> None:
        super().__init__()


class Sigmoid(Layer):
    """1 / (1 + exp(-input))"""

    _kind = "Sigmoid"

    def __init__(self) -> None:
        super().__init__()


class Softmax(Layer):
    """exp(input), scaled to sum to 1 along `dim`."""

    _kind = "Softmax"

    def __init__(self, dim: int) -> None:
        super().__init__(dim=dim)


class LogSoftmax(Layer):
    """The logarithm of `Softmax`, computed more accurately."""

    _kind = "LogSoftmax"

    def __init__(self, dim: int) -> None:
        super().__init__(dim=dim)
