import numpy as np
import pytest

from largescale.neighbours.partition import Partition


@pytest.mark.parametrize("crowd", [0, 15_000])
def test_no_patch_outgrows_its_bound_even_with_a_crowd_of_duplicates(crowd):
    rows = np.random.default_rng(0).standard_t(3, size=(30_000, 5))
    rows[:crowd] = 1
    partition = Partition.fit(rows[::3], (rows[-500:], rows[-500:] + 0.1), 0.97, len(rows), 2000, 12, 0, 4)
    homes, positions, patches = partition.assign(rows, np.arange(len(rows)))
    assert np.bincount(patches).max() <= 2000
    assert set(zip(range(len(rows)), homes, strict=True)) <= set(zip(positions, patches, strict=True))
