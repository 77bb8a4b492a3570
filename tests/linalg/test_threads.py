import pytest

from largescale.linalg.threads import parallel_map, thread_count, using_threads


@pytest.mark.parametrize("threads", [1, 3])
def test_parallel_map_keeps_order_nests_and_raises(threads):
    with using_threads(threads):
        assert parallel_map(lambda i: parallel_map(abs, [-i, i]), range(50)) == [[i, i] for i in range(50)]
        with pytest.raises(ZeroDivisionError):
            parallel_map(lambda i: 1 / (i - 20), range(50))
        assert thread_count() == threads
