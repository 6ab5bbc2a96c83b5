"""How one name comes to take the arguments of two libraries."""

import functools
from collections.abc import Callable, Collection
from typing import Any

Function = Callable[..., Any]


def either(
    own: Function, other: Function, keywords: Collection[str], chooses: Callable[..., bool] | None = None
) -> Function:
    """Calls `other` if one of its `keywords` is given, if `chooses` says so, or if only it takes the arguments."""
    foreign = frozenset(keywords)

    @functools.wraps(own, ("__name__", "__doc__"), ())
    def call(*args: Any, **kwargs: Any) -> Any:
        if (kwargs and not foreign.isdisjoint(kwargs)) or (chooses is not None and chooses(*args)):
            return other(*args, **kwargs)
        try:
            return own(*args, **kwargs)
        except TypeError as refusal:
            try:
                return other(*args, **kwargs)
            except TypeError:
                raise refusal from None

    call.__module__, call.__qualname__ = "brim", call.__name__
    return call


def renamed(own: Function, **names: str) -> Function:
    """`own`, which also takes each of these keywords for the one that it maps to."""

    @functools.wraps(own, ("__name__", "__doc__"), ())
    def call(*args: Any, **kwargs: Any) -> Any:
        for name in names.keys() & kwargs.keys() if kwargs else ():
            if names[name] in kwargs:
                raise TypeError(f"{own.__name__}: `{name}` and `{names[name]}` are one argument; give either")
            kwargs[names[name]] = kwargs.pop(name)
        return own(*args, **kwargs)

    call.__module__, call.__qualname__ = "brim", call.__name__
    return call


def accept_renamed(namespace: dict[str, Any], functions: str, **names: str) -> None:
    for name in functions.split():
        namespace[name] = renamed(namespace[name], **names)
        namespace[name].__module__ = namespace["__name__"]
