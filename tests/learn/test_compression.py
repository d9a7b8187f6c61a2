import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rlspark.learn.averaging.compression import decode, encode, largest, pack_mask, prunable_percent, unpack_mask

quick = settings(derandomize=True, max_examples=40, deadline=None)
vectors = arrays(np.float32, st.integers(1, 700), elements=st.floats(-(2.0**40), 2.0**40, width=32))


def normal(size, seed=0):
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def whole(values):
    return np.ones(values.size, bool)


def rounded(values, bits, rng=None):
    return decode(encode(values, bits, whole(values), rng), whole(values))


def size_of(encoded):
    return sum(len(part) for part in encoded if isinstance(part, bytes))


@quick
@given(vectors, st.floats(0, 1))
def test_full_precision_gives_back_what_the_mask_keeps(values, share):
    kept = np.random.default_rng(0).random(values.size) >= share
    received = unpack_mask(pack_mask(kept), values.size)
    assert decode(encode(values, 32, kept), received).tobytes() == np.where(kept, values, np.float32(0)).tobytes()


@quick
@given(vectors, st.integers(2, 8), st.booleans())
def test_rounding_is_within_a_level(values, bits, at_random):
    decoded = rounded(values, bits, np.random.default_rng(0) if at_random else None)
    level = np.abs(values).max() / (2 ** (bits - 1) - 1)
    assert decoded.dtype == np.float32
    assert np.abs(decoded - values).max() <= level * (1.001 if at_random else 0.501) + 1e-37


def test_random_rounding_has_no_bias():
    values, rng = normal(100), np.random.default_rng(1)
    assert np.mean([rounded(values, 2, rng) for _ in range(2000)], axis=0) == pytest.approx(values, abs=0.1)


def test_one_large_value_blurs_only_its_own_block():
    values = normal(1024)
    values[0] = 1e6
    assert rounded(values, 8)[256:] == pytest.approx(values[256:], abs=0.02)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_a_value_takes_about_its_bits(bits):
    values = normal(50_000)
    assert size_of(encode(values, bits, whole(values))) * 8 / 50_000 < bits + 0.2


def test_pruned_values_are_not_sent():
    values = normal((200, 200))
    kept = largest(values, 0.08).ravel()
    saved = 1 - (size_of(encode(values.ravel(), 32, kept)) + len(pack_mask(kept))) / values.nbytes
    assert 0.06 < saved < 0.08


def test_a_change_is_added_to_its_base_except_where_pruned():
    change = encode(np.float32([1, 1, -1]), 4, kept := np.array([True, False, True]))
    assert decode(change, kept, np.float32([5, 5, 5])).tolist() == pytest.approx([6, 0, 4])


def test_pruning_removes_the_smallest_weights_and_no_biases():
    assert largest(np.array([[-3, 0.1], [-0.2, 2]]), 0.5).tolist() == [[True, False], [False, True]]
    assert largest(np.zeros(10), 0.5).all()


@pytest.mark.parametrize(
    ("holds_up_to", "start", "chosen", "asked"),
    [
        (3, 0, 3, [1, 2, 3, 4]),
        (50, 6, 8, [6, 7, 8]),
        (50, 8, 8, [8]),
        (5, 8, 5, [8, 7, 6, 5]),
        (0, 2, 0, [2, 1]),
    ],
)
def test_pruning_moves_in_steps_of_one_percent(holds_up_to, start, chosen, asked):
    seen = []
    assert prunable_percent(lambda percent: seen.append(percent) or percent <= holds_up_to, start, 8) == chosen
    assert seen == asked
