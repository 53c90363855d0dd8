"""The samplers that flags, model files, saved states and the conformance tests know."""

from bayes_collab.registry import Entry, Registry

SAMPLERS = Registry(
    gibbs=Entry("bayes_collab.samplers.kernels.gibbs:Gibbs"),
    nuts=Entry("bayes_collab.samplers.kernels.nuts:NUTS"),
    sgld=Entry(
        "bayes_collab.samplers.kernels.sgld:SGLD",
        presets={"sgld": {"scheme": "full"}, "sgld-alternating": {"scheme": "alternating"}},
    ),
    laplace=Entry("bayes_collab.samplers.kernels.laplace:Laplace"),
    svi=Entry("bayes_collab.samplers.kernels.svi:SVI"),
    numpyro=Entry("bayes_collab.samplers.kernels.numpyro_kernel:NumPyroKernel"),
)
