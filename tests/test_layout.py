import ast
from pathlib import Path

import latentia as lt

PACKAGE = Path(lt.__file__).parent
LAYERS = [
    "errors",
    "forking",
    "container",
    "runtime",
    "version",
    "data",
    "linalg",
    "models",
    "baselines",
    "inference",
]


def test_imports_run_one_way():
    checked = 0
    for rank, layer in enumerate(LAYERS):
        for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("latentia."):
                    assert node.module.split(".")[1] in LAYERS[: rank + 1], (path, node.module)
                    checked += 1
    assert checked > 100
