"""The models that flags, model files, saved states and the conformance tests know."""

from typing import TYPE_CHECKING

from bayes_collab.registry import Entry, Registry

if TYPE_CHECKING:  # listing the models must not import JAX
    from bayes_collab.models.protocol import Model

MODELS = Registry(
    hierarchical=Entry(
        "bayes_collab.models.hierarchical.model:HierarchicalMixture",
        prior_family="bayes_collab.models.hierarchical.elicitation:HierarchicalFamily",
    ),
    lowrank=Entry(
        "bayes_collab.models.low_rank.model:LowRankMixture",
        prior_family="bayes_collab.models.low_rank.elicitation:LowRankFamily",
    ),
    cluster=Entry(
        "bayes_collab.models.cluster.model:ClusterMixture",
        prior_family="bayes_collab.models.cluster.elicitation:ClusterFamily",
    ),
    calls=Entry(
        "bayes_collab.models.calls.model:CallRegression",
        prior_family="bayes_collab.models.calls.elicitation:CallFamily",
    ),
    default=Entry(
        "bayes_collab.models.default:DefaultModel",
        prior_family="bayes_collab.models.hierarchical.elicitation:HierarchicalFamily",
    ),
)


def default_model() -> "Model":
    return MODELS["default"]()
