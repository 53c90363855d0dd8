"""Plots and the HTML report. Each plot returns a matplotlib Figure, made without pyplot."""

from bayes_collab.lazy import loader

_HOMES = {
    "plot_archetypes": "fit_plots",
    "plot_calibration": "check_plots",
    "plot_chains": "chain_plots",
    "plot_convergence": "chain_plots",
    "plot_data": "fit_plots",
    "plot_plan": "plans",
    "plot_predictive": "check_plots",
    "plot_prior": "prior_plots",
    "plot_prior_posterior": "fit_plots",
    "plot_regret": "curves",
    "plot_sbc": "check_plots",
    "plot_verdicts": "chain_plots",
}

__all__ = sorted(_HOMES)
__getattr__ = loader(__name__, _HOMES)
