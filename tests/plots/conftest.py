import matplotlib.pyplot as plt
import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True)
def tidy():
    # On matrices this small, BLAS's threads only spin.
    with threadpool_limits(1, "blas"):
        yield
    plt.close("all")
