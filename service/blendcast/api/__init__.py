"""Blendcast from Python: blend in your own process, backtest a frame, or send events to the service."""

from blendcast.api.blender import Blender
from blendcast.api.replaying import replay
from blendcast.api.sender import Sender
from blendcast.errors import BlendcastError
from blendcast.learning.scores import Scorecard

__all__ = ["BlendcastError", "Blender", "Scorecard", "Sender", "replay"]
