import os
from importlib.util import find_spec

import jax

# Sharding is tested on virtual devices. Nothing else uses any but the first.
jax.config.update("jax_num_cpu_devices", 4)

# The numerical core can be tested on a machine that has JAX and little else. CI must have it all.
_NEEDS = {
    "test_cli*.py": "pydantic typer",
    "test_experiments.py": "pydantic typer",
    "test_formulas.py": "formulaic polars statsmodels",
    "test_plots.py": "matplotlib",
    "test_selection.py": "pandas sklearn",
    "test_sklearn.py": "sklearn",
    "test_tables*.py": "charset_normalizer openpyxl pyarrow python_calamine",
}
collect_ignore_glob = [
    files
    for files, packages in _NEEDS.items()
    if not os.environ.get("CI") and not all(map(find_spec, packages.split()))
]
