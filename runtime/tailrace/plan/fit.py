"""Whether a value of one annotated type can go where another is wanted.

It says no only when it is sure: what it does not understand fits.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, get_args, get_origin, is_typeddict

from tailrace.plan.signatures import options_of

_PROMOTIONS: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float)}


def fits(given: Any, wanted: Any) -> bool:
    if given is wanted:
        return True
    return all(
        any(_fits_one(_bare(each), _bare(option)) for option in options_of(_bare(wanted)))
        for each in options_of(_bare(given))
    )


def class_of(annotation: Any) -> type | None:
    """The class that an annotation stands for, if it is one that `issubclass` can judge."""
    annotation = _bare(annotation)
    found = dict if is_typeddict(annotation) else get_origin(annotation) or annotation
    is_protocol = getattr(found, "_is_protocol", False)
    opaque = found is Any or len(options_of(annotation)) > 1 or is_protocol
    return found if isinstance(found, type) and not opaque else None


def item_type(annotation: Any) -> Any:
    arguments, kind = get_args(_bare(annotation)), class_of(annotation)
    if kind is not None and issubclass(kind, Iterable) and arguments:
        return arguments[0] if len(arguments) == 1 or arguments[1] is Ellipsis else Any
    return Any


def _bare(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _fits_one(given: Any, wanted: Any) -> bool:
    if get_origin(given) is Literal:
        if get_origin(wanted) is Literal:
            return set(get_args(given)) <= set(get_args(wanted))
        return all(fits(type(value), wanted) for value in get_args(given))
    have, want = class_of(given), class_of(wanted)
    if have is None or want is None or have is object:
        return True
    if not issubclass(have, (want, *_PROMOTIONS.get(want, ()))):
        return False
    ours, theirs = get_args(given), get_args(wanted)
    if not ours or not theirs:
        return True
    if have is tuple:
        if Ellipsis in ours:
            return Ellipsis not in theirs or fits(ours[0], theirs[0])
        if want is not tuple or Ellipsis in theirs:
            return all(fits(each, theirs[0]) for each in ours)
        return len(ours) == len(theirs) and all(map(fits, ours, theirs))
    return len(ours) != len(theirs) or all(map(fits, ours, theirs))
