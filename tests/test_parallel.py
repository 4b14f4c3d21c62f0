from threadpoolctl import threadpool_info, threadpool_limits

from tdlab.parallel import mapped


def blas_threads(_=None):
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_blas_is_serial_inside_threads_and_restored_after_maps_that_overlap(monkeypatch):
    monkeypatch.setattr("tdlab.parallel.cores", lambda: 2)
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        first, second = mapped(blas_threads, range(3)), mapped(blas_threads, range(3))
        assert next(first) == next(second) == [1] * len(before)
        list(first), list(second)
        assert blas_threads() == before
