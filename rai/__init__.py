"""Let a language model call your Python functions."""

__version__ = "0.1.0"
