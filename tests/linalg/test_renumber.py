import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from largescale.linalg.renumber import renumbered


@given(st.lists(st.integers(0, 300), min_size=1))
def test_renumbering_matches_unique(values):
    expected = np.unique(values, return_inverse=True)
    for found, wanted in zip(renumbered(np.array(values, np.int32), 301), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
