"""Which of HierarchicalMixture's hyperparameters each statement, or an earlier log, moves."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit, logit

from bayes_collab.models.elicitation import (
    STIFF,
    SURE_OF_SHARES,
    Candidate,
    Hyperparameters,
    Offsets,
    PriorFamily,
    Subjects,
    blended,
    blended_normal,
    draw_from_classes,
    matched_beta,
    matched_dirichlet,
)
from bayes_collab.models.hierarchical.model import EDGE, HierarchicalMixture


class HierarchicalFamily(PriorFamily[HierarchicalMixture]):
    by_arm = ("arm_logit", "arm_logit_sd", "routines")
    draw = staticmethod(draw_from_classes)

    def adjusted(self, subjects: Subjects, offsets: Offsets) -> Candidate:
        prior = dict(self.start)
        centre = np.nan_to_num(prior["arm_logit"]) + offsets.by_arm("centre", subjects)
        prior["arm_logit"] = np.where(subjects.has_interval, centre, prior["arm_logit"])
        prior["arm_logit_sd"] = prior["arm_logit_sd"] * np.exp(offsets.by_arm("width", subjects))
        prior["routines"] = prior["routines"] + offsets.lifts(subjects, self.rank)
        prior["concentration"] = offsets.reweighted(prior["concentration"], subjects.with_shares)
        if subjects.hard_to_reach:
            # A vague mu allows that everyone answers rarely. That would meet the statement on
            # average and in no one programme, so mu gives way before the level's share does.
            share, below = subjects.hard_to_reach
            moves = offsets("hard to reach", STIFF, 2)
            prior["hard_to_reach"] = expit(logit([share, below / 4]) + moves)
            prior["mu_sd"] = prior["mu_sd"] * np.exp(offsets("mu", 2 * STIFF).item())
        if subjects.hard_to_reach or subjects.is_about_person:
            prior["reach_spread"] = prior["reach_spread"] * np.exp(offsets("reach", STIFF, 2))
        if subjects.is_about_person:
            for name in ("kappa", "routine_spread"):
                prior[name] = prior[name] * np.append(np.exp(offsets(name, 2 * STIFF)), 1)
        return Candidate(prior)

    def tempered(self, sites: Mapping[str, np.ndarray], weight: float) -> Hyperparameters:
        start = self.start
        is_pooled = np.isnan(start["arm_logit"])
        pooled_sd = np.hypot(start["mu_sd"], start["arm_spread"][0])
        before = np.where(is_pooled, pooled_sd, start["arm_logit_sd"])
        centre, sd = blended_normal(np.nan_to_num(start["arm_logit"]), before, sites["b"], weight)

        w = logit(np.clip(sites["V"], EDGE, 1 - EDGE))
        w -= np.einsum("dc,dca->da", sites["weights"], w)[:, None]
        spread = np.sqrt((sites["routine_spread"] ** 2).mean())
        routines, routine_sd = blended_normal(start["routines"], spread, w, weight)

        median, log_sd = start["kappa"]
        log_kappa, log_kappa_sd = blended_normal(
            np.log(median), log_sd, np.log(sites["kappa"]), weight
        )
        sizes, reach = matched_dirichlet(sites["weights"]), matched_beta(sites["reach_spread"])
        learnt = {
            "arm_logit": centre,
            "arm_logit_sd": sd,
            "routines": routines,
            # This now says how far new routines lie from the old. Its log sd is kept, so that
            # the new programme's calls can overrule routines that have not carried over.
            "routine_spread": np.array(
                [np.sqrt((routine_sd**2).mean()), start["routine_spread"][1]]
            ),
            "kappa": np.array([np.exp(log_kappa), log_kappa_sd]),
            "concentration": blended(start["concentration"], sizes, weight),
            "reach_spread": blended(start["reach_spread"], reach, weight),
        }
        if "hard_to_reach" in start:
            pair = np.stack([sites["hard_share"], sites["hard_factor"]], axis=1)
            stated = SURE_OF_SHARES * np.stack([start["hard_to_reach"], 1 - start["hard_to_reach"]])
            shapes = blended(stated, matched_beta(pair), weight)
            learnt["hard_to_reach"] = shapes[0] / shapes.sum(axis=0)
        return start | learnt
