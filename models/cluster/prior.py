"""The paper's clustered case, with uniform priors on rates and shares. Written by prior.py."""

import sys
from pathlib import Path

import bayes_collab as bc

model = bc.ClusterMixture(rank=5, alpha=1.0, beta=1.0, concentration=1.0)

path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("model.toml")
bc.save_model(path, model, gate=bc.Gate(), comment=__doc__)
