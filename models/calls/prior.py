"""The model of calls in order, with a phone survey's retries as its prior. Written by prior.py."""

import sys
from pathlib import Path

import bayes_collab as bc

model = bc.CallRegression(retry_after_an_hour=(0.15, 0.5), retry_next_day=(0.2, 0.55))

path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("model.toml")
bc.save_model(path, model, gate=bc.Gate(), comment=__doc__)
