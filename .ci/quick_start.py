"""The main job, for an installation that has no checkout beside it and no extras."""

import subprocess
import sys
from pathlib import Path

import arviz as az

import latentia as lt

assert Path(sys.prefix) in Path(lt.__file__).parents, lt.__file__
scores = lt.load_example("holzinger_swineford")
post = lt.FactorAnalysis(3).fit_mcmc(scores)
assert post.diagnose().ok
assert "loadings[x1, F1]" in az.summary(post.to_arviz()).index
post.save("fit.nc")
assert lt.load("fit.nc").loadings.equals(post.loadings)

scores.to_csv("scores.csv", index=False)
command = [Path(sys.executable).with_name("latentia"), "factor", "scores.csv", "--factors", "3"]
subprocess.run([*command, "--report", "report.html"], check=True, capture_output=True)
assert "Standardised loadings" in Path("report.html").read_text(encoding="utf-8")
print(f"The quick start ran with ArviZ {az.__version__}.")
