"""The parts of RealBandit that can be used alone."""

from bayes_collab.policies.real.enhancement import enhance_rows
from bayes_collab.policies.real.estimators import AlternatingEstimator, ConvexEstimator
from bayes_collab.policies.real.forcing import forced_probability

__all__ = ["AlternatingEstimator", "ConvexEstimator", "enhance_rows", "forced_probability"]
