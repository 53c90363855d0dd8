"""The paper's prior with two near-zero archetypes, for 14 slots. Written by prior.py."""

import math
import sys
from pathlib import Path

import pandas as pd

import bayes_collab as bc
from bayes_collab.data.slots import Slots

# V ~ Beta(alpha, 1) lies under x with chance x ** alpha.
RARELY, SURE = 0.1, 0.9
near_zero = round(math.log(SURE) / math.log(RARELY), 4)

slots = Slots.of(None, split_weekend=True).labels
alpha = pd.DataFrame({slot: [1, 1, 1, near_zero, near_zero] for slot in slots})
model = bc.LowRankMixture(rank=5, lam=1.0, alpha=alpha)
sampler = bc.Gibbs(chains=4, warmup=300, draws=500)  # near-zero rates mix slowly

path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("model.toml")
bc.save_model(path, model, sampler=sampler, gate=bc.Gate(), comment=__doc__)
