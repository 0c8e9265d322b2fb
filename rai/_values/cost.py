"""Prices from genai-prices' bundled data; its own `calc_price` may use downloaded ones."""

import re
from decimal import Decimal

from .errors import missing_extra
from .usage import Usage

_RELEASE = r"(-(latest|preview|exp|0|\d\d-\d\d|(\d\d-)?\d{3,}))+$"


def price(host: str, name: str, requests: tuple[Usage, ...]) -> Decimal | None:
    """The seller is known by its host, as `openai-chat:` also speaks to servers that are free."""
    try:
        from genai_prices import Usage as Tokens
        from genai_prices.data import providers
    except ImportError:
        raise missing_extra("cost") from None
    name, total = name.lower().removeprefix("models/"), Decimal(0)
    seller = next((p for p in providers if re.match(p.api_pattern, f"https://{host}/")), None)
    if not seller or not (model := seller.find_model(name, all_providers=providers)):
        return None
    # A rule that takes any ending would give an unknown "x-lite" the price of "x".
    if model.is_match(f"{name}?") and re.sub(_RELEASE, "", name) != re.sub(_RELEASE, "", model.id):
        return None
    for used in requests:
        read, written = used.cached_tokens, used.cache_write_tokens
        if used.input_tokens < max(1, read + written):  # Not reported, or not possible.
            return None
        cache = {"cache_read_tokens": read, "cache_write_tokens": written}
        tokens = Tokens(input_tokens=used.input_tokens, output_tokens=used.output_tokens, **cache)
        total += model.calc_price(tokens, seller).total_price
    return total or None
