"""Token counts, meaning the same on every provider."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """Tokens used by one request, or summed over several with `+`.

    Attributes:
        input_tokens: All input, including `cached_tokens` and `cache_write_tokens`.
        output_tokens: All output, including `reasoning_tokens`.
        cached_tokens: Input read from the provider's prompt cache.
        reasoning_tokens: Output spent on reasoning.
        cache_write_tokens: Input written to the provider's prompt cache.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        if self is NO_USAGE:
            return other
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


NO_USAGE = Usage()
