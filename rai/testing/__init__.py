"""Test programs that use rai, with no network and no key."""

from ._recording import AsyncRecording, Recording
from ._scripted import ScriptedModel, call

__all__ = ["AsyncRecording", "Recording", "ScriptedModel", "call"]
