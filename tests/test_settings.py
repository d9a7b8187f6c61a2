import math
from dataclasses import asdict, dataclass
from typing import Annotated, Literal

import numpy as np
import pytest
from msgspec import Meta

from rlspark import InputError
from rlspark.settings import Count, Finite, Overrides, Positive, Settings, Share, checked, setting

Widths = Annotated[tuple[Count, ...], Meta(max_length=2)]


@dataclass(frozen=True)
class Example(Settings):
    """An example."""

    epochs: Annotated[int, Meta(ge=1, le=1000)] = setting(10, "Passes.")
    gamma: Share | None = setting(None, "The discount.")


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        (1e6, Count, 1_000_000),
        (np.int64(3), Count, 3),
        (1, Share, 1.0),
        (np.float32(0.5), Share, 0.5),
        (1e300, Finite, 1e300),
        (64, Widths, (64,)),
        (np.array([2.0, 3.0]), Widths, (2, 3)),
        ("speed", tuple[str, ...] | None, ("speed",)),
    ],
)
def test_a_value_becomes_its_declared_type(value, annotation, expected):
    found = checked("x", value, annotation)
    assert found == expected and type(found) is type(expected)


@pytest.mark.parametrize(
    ("value", "annotation", "words"),
    [
        (0, Count, "x must be a whole number, 1 or more, not 0."),
        (True, Count, "not True"),
        ("3", Count, "not '3'"),
        (1.5, Count, "not 1.5"),
        (math.inf, Count, "not inf"),
        (math.nan, Share | None, "a number, from 0 to 1 or none, not nan"),
        (math.inf, Positive, "a number above 0, not inf"),
        (10**400, Finite, "x must be a number, not 1000"),
        ((1, 2, 3), Widths, "a list of 0 to 2 items, each item a whole number, 1 or more"),
        ("rleu", Literal["relu", "tanh"], "Did you mean 'relu'"),
    ],
)
def test_a_refusal_names_the_value_and_what_is_allowed(value, annotation, words):
    with pytest.raises(InputError) as refusal:
        checked("x", value, annotation)
    assert words in str(refusal.value)


def test_settings_are_checked_and_documented():
    with pytest.raises(InputError, match="Example's epochs must be a whole number, from 1 to 1,000, not 0"):
        Example(epochs=0)
    assert "gamma: The discount." in Example.__doc__


@dataclass(frozen=True)
class Layered(Overrides):
    epochs: Count = setting(10, "Passes.")
    gamma: Share = setting(0.99, "The discount.")
    clip: Positive = setting(0.3, "The clip.")


def test_an_override_is_none_until_it_is_filled_from_the_last_layer_or_its_default():
    assert asdict(Layered(epochs=10)) == {"epochs": 10, "gamma": None, "clip": None}
    assert Layered(epochs=10).filled({"epochs": 3, "gamma": 0.5}, {"gamma": 0.9}) == Layered(10, 0.9, 0.3)
    assert "epochs: Passes. Default: 10." in Layered.__doc__
    with pytest.raises(InputError, match="gamma must be a number, from 0 to 1, not 2"):
        Layered().filled({"gamma": 2})
