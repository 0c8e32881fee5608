"""Live forecast aggregation. `blendcast.api` is the public surface, and docs/python.md describes it."""

from typing import TYPE_CHECKING

from blendcast.errors import BlendcastError

if TYPE_CHECKING:
    from blendcast.api import Blender, Sender

__all__ = ["BlendcastError", "Blender", "Sender"]


def __getattr__(name: str) -> object:
    """Every command imports this package, and most must not wait for numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from blendcast import api

    return getattr(api, name)
