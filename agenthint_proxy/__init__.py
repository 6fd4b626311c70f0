"""A local proxy that adds the X-Agent-Hint header to any agent's model calls."""

from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = ["ConfigError", "RunningProxy", "__version__", "start"]

if TYPE_CHECKING:
    from agenthint_proxy.embedded import ConfigError, RunningProxy, start
else:

    def __getattr__(name: str) -> object:
        """The server is imported on first use, as hooks import this package on every tool call."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import agenthint_proxy.embedded

        return getattr(agenthint_proxy.embedded, name)

    def __dir__() -> list[str]:
        return __all__
