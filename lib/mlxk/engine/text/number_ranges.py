"""Rewrites a schema's range of numbers, so that llguidance allows exactly those in it."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction

_TESTS: dict[str, Callable[[Fraction, Fraction], bool]] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
    "multipleOf": lambda number, step: step > 0 and not number % step,
}
BOUNDS = tuple(_TESTS)
_MOST_DECIMALS = 15


def mend_range(part: dict[str, object]) -> None:
    for bound in ("minimum", "maximum"):  # In draft 4, a switch makes a bound exclusive.
        switch = f"exclusive{bound.title()}"
        if isinstance(part.get(switch), bool) and part.pop(switch) and bound in part:
            part[switch] = part.pop(bound)
    given = {word: part[word] for word in BOUNDS if type(part.get(word)) in (int, float)}
    missed = _missed({word: Fraction(str(value)) for word, value in given.items()})
    _close_range(part)
    if missed and "number" in str(part.get("type", "number")):
        others = part.setdefault("allOf", [])
        if isinstance(others, list):
            bounds = {word: part.pop(word) for word in given}
            others.append({"anyOf": [bounds, {"enum": missed}]})


def _missed(bounds: dict[str, Fraction]) -> list[float]:
    """llguidance rejects a number with which a bound begins, as 0.9 under a maximum of 0.95.

    It also takes a range for empty if rounding hides the one or two multiples in it.
    """
    ends = [value for word, value in bounds.items() if word != "multipleOf"]
    scales = [10**decimals for decimals in range(_MOST_DECIMALS)]
    found = {Fraction(math.trunc(e * s), s) for e in ends for s in scales if e * s % 1}
    if (step := bounds.get("multipleOf")) and len(ends) > 1 and max(ends) - min(ends) <= 2 * step:
        found |= {(min(ends) // step + count) * step for count in range(4)}
    return sorted(float(n) for n in found if all(_TESTS[word](n, bounds[word]) for word in bounds))


def _close_range(part: dict[str, object]) -> None:
    """llguidance allows an exclusive whole bound if the other is less than 1 further from zero."""
    low = part.get("exclusiveMinimum", part.get("minimum"))
    high = part.get("exclusiveMaximum", part.get("maximum"))
    if isinstance(low, int | float) and isinstance(high, int | float) and 0 < high - low < 1:
        digits = 6 - math.floor(math.log10(high - low))
        for keyword, bound, sign in (("exclusiveMinimum", low, 1), ("exclusiveMaximum", high, -1)):
            if keyword in part and bound % 1 == 0 and sign * bound >= 0:
                part[keyword] = round(bound + sign * 10**-digits, digits)
