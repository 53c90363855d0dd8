"""The paper's model, with a uniform prior on every rate. Written by prior.py."""

import sys
from pathlib import Path

import bayes_collab as bc

# Exponential(1) on v makes V = exp(-v) uniform on [0, 1].
model = bc.LowRankMixture(rank=4, lam=1.0, alpha=1.0)

path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("model.toml")
bc.save_model(path, model, gate=bc.Gate(), comment=__doc__)
