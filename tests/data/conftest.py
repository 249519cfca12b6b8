import pandas as pd
import pytest


@pytest.fixture
def frame(X):
    return pd.DataFrame(X, columns=list("abcdef"), index=pd.RangeIndex(1000, 1200))
