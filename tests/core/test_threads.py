import threading

import pytest
from threadpoolctl import ThreadpoolController

from fieldjax.core._threads import in_threads, one_blas_thread


def test_results_keep_their_order_and_a_failure_starts_no_more_jobs():
    assert list(in_threads(abs, range(-9, 0))) == list(range(9, 0, -1))
    started = []
    with pytest.raises(ZeroDivisionError):
        list(in_threads(lambda k: started.append(k) or 1 / k, range(100)))
    assert len(started) <= 4


def test_callers_that_overlap_leave_blas_as_they_found_it():
    blas, entered, left = (
        ThreadpoolController().select(user_api="blas"),
        *[threading.Event() for _ in range(2)],
    )

    def threads():
        return {library["num_threads"] for library in blas.info()}

    def later():
        with one_blas_thread():
            entered.set()
            left.wait()

    with blas.limit(limits=2):
        before, other = threads(), threading.Thread(target=later)
        with one_blas_thread():
            other.start()
            entered.wait()
            inside = threads()
        left.set()
        other.join()
        assert inside <= {1} and threads() == before
