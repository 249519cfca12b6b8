"""Speed beside a peer, in one run. `python -m benchmarks` runs them all."""
