"""Simulation, metrics and off-policy estimates."""

from bayes_collab.evaluation.bounds import eluder_dimension, log_covering_number, regret_bound
from bayes_collab.evaluation.catalogue import on_engagement
from bayes_collab.evaluation.contextual import ContextualProblem, simulate_contextual
from bayes_collab.evaluation.off_policy import Evaluation, EvaluationWarning, evaluate
from bayes_collab.evaluation.problems import Problem, make_problem
from bayes_collab.evaluation.simulation import Simulation, simulate

__all__ = [
    "ContextualProblem",
    "Evaluation",
    "EvaluationWarning",
    "Problem",
    "Simulation",
    "eluder_dimension",
    "evaluate",
    "log_covering_number",
    "make_problem",
    "on_engagement",
    "regret_bound",
    "simulate",
    "simulate_contextual",
]
