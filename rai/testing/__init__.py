"""Test programs that use rai, with no network and no key."""

from ._scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
