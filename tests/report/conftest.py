from tests.plots.conftest import tidy  # noqa: F401
