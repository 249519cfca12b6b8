"""Thread limits are shared by the whole process, so they must always be given back."""

from threadpoolctl import threadpool_info, threadpool_limits

from latentia.runtime import single_threaded_blas


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_fits_leave_blas_as_they_found_it():
    with single_threaded_blas():
        pass  # loads every BLAS
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        first, second = single_threaded_blas(), single_threaded_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before
