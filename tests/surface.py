"""The public surface. `python -m tests.surface` prints what the manual shows of it."""

import argparse
import inspect
import json
from pathlib import Path
from unittest import mock

import latentia as lt
from latentia import sklearn as estimators
from latentia.cli import main

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "results" / "format2"
MODULES = {"lt": lt, "models": lt.models, "baselines": lt.baselines, "plots": lt.plots}


def parameters(function):
    """[name, kind, default] for each parameter; the default is absent if there is none."""
    return [
        [p.name, p.kind.name] + [repr(p.default)] * (p.default is not p.empty)
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_")
    ]


def members(cls):
    """The public attributes that latentia defines on a class, with each method's parameters."""
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("latentia"):
            for name in (*inspect.get_annotations(base), *vars(base)):
                if not name.startswith(("_", "set_", "pytree_")):
                    member = getattr(cls, name, None)
                    is_method = inspect.isfunction(member) or inspect.ismethod(member)
                    found[name] = parameters(member) if is_method else None
    return found


def flags():
    """For each command, its flags and their choices."""
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as shown:
        main(["--help"])
    commands = shown.call_args.args[0]._subparsers._group_actions[0].choices
    return {
        name: {flag: list(a.choices or []) for a in parser._actions for flag in a.option_strings}
        for name, parser in commands.items()
    }


def surface():
    found = {}
    for prefix, module in {**MODULES, "sklearn": estimators}.items():
        for name in module.__all__:
            thing = getattr(module, name)
            built_by_users = not (thing is lt.Moments or Exception in getattr(thing, "__mro__", ()))
            found[f"{prefix}.{name}"] = {
                "()": parameters(thing) if built_by_users else None,
                **(members(thing) if isinstance(thing, type) else {}),
            }
    results = {path.stem: lt.load(path) for path in sorted(FIXTURES.glob("*.nc"))}
    rows = lt.load_example("holzinger_swineford").iloc[:, :3]
    results["diagnosis"] = results["factor_mcmc"].diagnose()
    results["elpd"] = lt.PPCA(1).cross_validate(rows, folds=2)
    results["selection"] = lt.select(lt.SphericalMixture, rows[:40], [1])
    found |= {f"result.{name}": members(type(result)) for name, result in results.items()}
    return found | {f"command.{name}": own for name, own in flags().items()}


def documented():
    """The surface, all of which the manual's reference shows, with each kind of result once."""
    shown = {}
    for owner, names in surface().items():
        if not (owner.startswith("result.") and names in shown.values()):
            shown[owner] = names
    return shown


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(own)}" for name, own in sorted(documented().items()))
    print("{\n" + ",\n".join(lines) + "\n}")
