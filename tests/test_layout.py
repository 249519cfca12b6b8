"""The shape of the package: which module may know which, and how much of it."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import latentia as lt

PACKAGE = Path(lt.__file__).parent
# Each imports only from itself and those before it.
LAYERS = [
    "version",
    "errors",
    "forking",
    "container",
    "runtime",
    "data",
    "linalg",
    "models",
    "baselines",
    "inference",
    "checks",
    "views",
    "plots",
    "report",
    "results",
    "api",
    "sklearn",
    "cli",
    "__main__",
]
# Other libraries' names, which have no public spelling.
FOREIGN = {
    "_asdict",
    "_fields",
    "_replace",
    "_make",
    "_getframe",
    "_meta",
    "_backends",
    "_PYRO_STACK",
}


def read(package):
    """Each module's syntax tree, by its dotted name."""
    found = {}
    for path in package.rglob("*.py"):
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        found[name.removesuffix(".__init__")] = ast.parse(path.read_text("utf-8"))
    return found


MODULES = read(PACKAGE)


def imports(module, modules):
    """The modules that it names: at its top, in a function, or only for types."""
    named = set()
    for node in ast.walk(modules[module]):
        if isinstance(node, ast.Import):
            named |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            named |= {name if name in modules else node.module for name in inner}
    # A module's packages are run with it, unless the importer is inside them already.
    above = {name.rsplit(".", up)[0] for name in named for up in range(1, name.count("."))}
    return (named | {name for name in above if not f"{module}.".startswith(f"{name}.")}) & {
        *modules
    }


def circle(modules):
    try:
        TopologicalSorter({name: imports(name, modules) for name in modules}).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def borrowed(tree):
    """Private names that a module uses, and that neither it nor its classes own or inherit."""
    used, own = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            used |= {f"{node.module}.{a.name}" for a in node.names if is_private(a.name)}
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            (own if ast.unparse(node.value) in ("self", "cls", "super()") else used).add(node.attr)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            if isinstance(name := node.args[1], ast.Constant) and is_private(name.value):
                used.add(name.value)
        elif isinstance(node, ast.FunctionDef):
            own.add(node.name)
        elif isinstance(node, ast.AnnAssign):
            own.add(ast.unparse(node.target))
    return used - own - FOREIGN


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_imports_run_one_way():
    def rank(module):
        # The top package's lazy names lead to every layer that users hold.
        return LAYERS.index(module.split(".")[1] if "." in module else "api")

    edges = [(module, other) for module in MODULES for other in imports(module, MODULES)]
    assert len(edges) > 500
    assert [(module, other) for module, other in edges if rank(other) > rank(module)] == []


def test_imports_form_no_circle():
    assert circle(MODULES) == []


def test_no_module_uses_the_private_names_of_another():
    assert {name: found for name, tree in MODULES.items() if (found := borrowed(tree))} == {}


def test_these_guards_notice_a_breach():
    late = {"p.a": "from p import b", "p.b": "def f():\n    import p.a"}
    assert set(circle({name: ast.parse(text) for name, text in late.items()})) == set(late)
    text = "from a import _b\nfit._c\ngetattr(fit, '_d')\nself._e + other._e"
    assert borrowed(ast.parse(text)) == {"a._b", "_c", "_d"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["FactorAnalysis(2)", "PPCA(2)", "SphericalMixture(2)", "FullGaussian()"]
)
def test_maximum_likelihood_loads_neither_jax_nor_numpyro(model):
    program = f"""
import sys, warnings, numpy as np, latentia as lt
warnings.simplefilter("ignore")
rows = lt.load_example("holzinger_swineford")
for data in (rows, rows.mask(np.random.default_rng(0).random(rows.shape) < 0.1)):
    fit = lt.{model}.fit_ml(data)
    repr(fit), fit.summary(), fit.score_samples(data), fit.impute(data)
print(*{{"jax", "jaxlib", "numpyro"}} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=PACKAGE.parent, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.split()) == (0, []), done.stderr
