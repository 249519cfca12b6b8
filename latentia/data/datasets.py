"""Small real tables that ship with the package."""

from importlib.resources import files
from typing import Literal

import pandas as pd

from latentia.errors import check_choice

_ROW_LABELS = {"holzinger_swineford": ["id", "school"], "iris": ["Species"], "wine": ["cultivar"]}


def load_example(name: Literal["holzinger_swineford", "iris", "wine"]) -> pd.DataFrame:
    """A numeric frame ready to fit, with its identifiers or classes as the index.

    - "holzinger_swineford": 301 pupils x 9 tests. Holzinger and Swineford (1939), from lavaan.
    - "iris": 150 flowers x 4 lengths. Anderson (1935) and Fisher (1936), from R.
    - "wine": 178 wines x 13 assays. Forina et al., PARVUS, from the UCI repository.

    Args:
        name: one of those three.
    """
    check_choice("name", name, _ROW_LABELS)
    with (files("latentia.data") / "examples" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file, index_col=_ROW_LABELS[name])
