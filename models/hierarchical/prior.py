"""The package's default model and priors. Written by prior.py."""

import sys
from pathlib import Path

import bayes_collab as bc

model = bc.DefaultModel()

path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("model.toml")
bc.save_model(path, model, gate=bc.Gate(), comment=__doc__)
