"""The backend that runs the `nmmo` package."""

from typing import Any

import numpy as np


def _in1d(values: Any, test_values: Any) -> Any:
    if np.isscalar(test_values):
        return np.ravel(values) == test_values
    return np.isin(values, test_values).ravel()


vars(np).setdefault("in1d", _in1d)  # nmmo's event predicates call it, and NumPy 2.4 removed it
