"""The library's messages name Python arguments; here they come to name flags."""

import re

# The flag for each argument that the command passes on under another name.
FLAGS = {
    "n_factors": "--factors",
    "n_clusters": "--clusters",
    "n_components": "--components",
    "n_neighbors": "--neighbors",
    "n_obs": "--n-obs",
    "num_chains": "--chains",
    "num_samples": "--samples",
    "num_warmup": "--warmup",
    "target_accept": "--target-accept",
    "batch_size": "--batch-size",
    "learning_rate": "--learning-rate",
    "max_steps": "--max-steps",
    "max_iter": "--max-iter",
}
_PHRASES = {
    **FLAGS,
    **{f"{name}=": f"{flag} " for name, flag in FLAGS.items()},
    **{f"{name}=": f"--{name} " for name in ("rotation", "sampler", "solver", "kernel", "gamma")},
    **{f"fit_{method}": f"--method {method}" for method in ("ml", "mcmc", "svi", "wls")},
    "FactorAnalysis takes them as such with ordinal=True, or a list of them": (
        "--ordinal takes them as such"
    ),
    'tails="student"': "--tails student",
    'goal="prediction"': "--goal prediction",
    "robust=True": "--robust",
    "keep_codes=True": "--keep-codes",
    "sampling_weights": "--sampling-weights",
    **{f"scale_by={how!r}": f"--scale-by {how}" for how in ("variance", "marker")},
    **{f"{name}=": f"--{name}" for name in ("group", "equal", "ordinal", "predictors")},
    "lags=": "--lags ",
    "noise_lags=": "--noise-lags ",
    "volatility=True": "--volatility",
    "tails='student'": "--tails student",
    'tails="normal"': "--tails normal",
    "lt.DynamicFactorAnalysis": "a time series, with --lags",
    "growth=True": "--growth",
    "reverse=": "--reverse",
    "limits=(low, high)": "--limits LOW HIGH",
    "min_answered": "--min-answered",
    "scale=True": "--scale",
    "lt.select(lt.GaussianMixture, data)": "--covariance auto",
    'GaussianMixture with tails="student"': "--tails student",
    "shared_variance=True": "--shared",
    "an lt.PPCA fit": "an lt.PPCA fit",  # advice that only Python can follow
    "post.extend": "Python's lt.load(path, rows=X).extend",
    "lt.PPCA": "latentia factor --ppca",
}
# Quoted text is the user's own, such as a column that happens to be called n_obs.
_PATTERN = re.compile(
    r"(?<!\w)'[^']*'|(?<![\w/\\.-])(?:"
    + "|".join(
        re.escape(phrase) + ("" if phrase.endswith("=") else r"(?![\w/\\]|\.\w)")
        for phrase in sorted(_PHRASES, key=len, reverse=True)
    )
    + ")"
)


def for_terminal(message: str) -> str:
    """One line, with flags in place of argument names."""
    return " ".join(_PATTERN.sub(lambda found: _PHRASES.get(found[0], found[0]), message).split())
