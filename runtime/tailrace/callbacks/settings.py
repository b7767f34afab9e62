"""`callback(...)`: a policy and a timeout for one callback."""

from collections.abc import Callable
from functools import partial
from typing import Any, overload

from msgspec import Struct

from tailrace.core.graph import Policy
from tailrace.options import parse_options
from tailrace.profile import Timeout


class Configured(Struct, frozen=True, eq=False):
    function: Any
    policy: Policy | None = None
    timeout_seconds: Timeout | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


@overload
def callback(
    function: Callable[..., object],
    /,
    *,
    policy: Policy | None = None,
    timeout_seconds: float | None = None,
) -> Configured: ...
@overload
def callback(
    *, policy: Policy | None = None, timeout_seconds: float | None = None
) -> Callable[[Callable[..., object]], Configured]: ...
def callback(function: Callable[..., object] | None = None, /, **settings: Any) -> object:
    """Override the profile's failure policy or timeout for one callback. Also a decorator."""
    if function is None:
        return partial(callback, **settings)
    if isinstance(function, Configured):
        earlier = {"policy": function.policy, "timeout_seconds": function.timeout_seconds}
        function, settings = function.function, earlier | settings
    return parse_options(Configured, {**settings, "function": function}, "callback()")
