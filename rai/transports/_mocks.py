"""The default transports work below requests and httpx, and must not go around a mock of one."""

import sys


def is_replaced(module: str, owner: str, method: str) -> bool:
    """Whether a library is loaded, and something has patched this method of it."""
    function = getattr(getattr(sys.modules.get(module), owner, None), method, None)
    if function is None:
        return False
    library = module.partition(".")[0]
    home = str(getattr(function, "__module__", ""))
    return home.partition(".")[0] != library or hasattr(function, "__wrapped__")
