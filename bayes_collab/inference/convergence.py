"""Sampling until the gate passes."""

from dataclasses import replace

from bayes_collab.inference.gate import FEWEST_DRAWS, Gate
from bayes_collab.inference.monitoring import Monitor
from bayes_collab.inference.verdict import APART_RHAT, Verdict, judged
from bayes_collab.models.draws import Draws
from bayes_collab.samplers.importance import ImportanceRun
from bayes_collab.samplers.runner import Run

_FAIR_TRIAL = 500  # draws: shorter chains usually need only to go on
# A round starts with enough draws for this multiple of the least ESS, by the last round's pace.
_ESS_MARGIN, _FASTEST_SHRINKING = 1.5, 0.75
_QUICK_EXTENSIONS = 2
_HOPELESS_K = 0.7  # looking again and again at a worse one would let it pass by luck
_LINEAGE_ALLOWANCE = 4  # times the gate's longest chain: about what tempering would cost

_RESAMPLED = "Each chain went on from its own draws of the last round, by sequential Monte Carlo."
SHORTENED = "Too many transitions diverged, so the chains went on with smaller steps."
TEMPERED = "The chains mixed slowly, and went on by parallel tempering."


def sample_until_passed(
    run: Run | ImportanceRun, length: int, monitor: Monitor
) -> tuple[Draws, Verdict]:
    """Take `length` draws a chain, and double them after each failure, as the gate allows."""
    if isinstance(run, ImportanceRun):
        return _resample_until_passed(run, length, monitor)
    gate, cures = monitor.gate, []
    lengths = [length << extension for extension in range(gate.extensions + 1)]
    draws = run.sample(min(max(length, run.resampled_length), lengths[-1]))
    while True:
        # The cells may cost ten times as much to check, and cannot rescue a failure.
        verdict = monitor.judge(draws, with_cells=monitor.watches_vectors)
        may_be_symmetric = verdict.diagnosis == "separate modes" and not monitor.has_rank
        has_cells = monitor.watches_vectors
        if not has_cells and (has_cells := verdict.passed or may_be_symmetric):
            verdict = monitor.judge(draws)
        if verdict.passed or _is_hopeless(verdict) or not gate.extensions:
            break
        if verdict.diagnosis == "divergences" and run.shorten_steps():
            cures.append(SHORTENED)
            draws = run.sample(verdict.draws)
        elif run.resampled_length and (more := _further(verdict, lengths[-1])) is not None:
            if not more:
                break
            draws = run.sample(more)
        elif needs_tempering(run, verdict, gate, lengths[-1] / verdict.draws):
            run.temper()
            cures.append(TEMPERED)
            draws = run.sample(min(x for x in lengths if x >= _FAIR_TRIAL))
        elif verdict.draws >= lengths[-1]:
            break
        elif verdict.draws > length and _are_apart(verdict):
            # A chain may have left a poor mode by now, and its time there would spoil every check.
            run.discard()
            draws = run.sample(2 * verdict.draws)
        else:
            draws = run.sample(verdict.draws)
    verdict = verdict if has_cells else monitor.judge(draws)
    was_costly = run.resampled_length or verdict.draws > length
    if was_costly and (verdict.passed or _is_only_short(verdict)):
        scale = max(_ESS_MARGIN * gate.ess / _least_ess(verdict), _FASTEST_SHRINKING)
        run.carry(draws, max(length, min(int(scale * verdict.draws), lengths[-1] // 2)))
    return draws, _noting(verdict, [_RESAMPLED] if run.resampled_length else cures)


def sample_briefly(
    run: Run | ImportanceRun, length: int, monitor: Monitor
) -> tuple[Draws, Verdict]:
    """The same with no tempering, and giving up as soon as a few doublings would not do."""
    gate, draws, cures = monitor.gate, run.sample(length), []
    longest = length << min(gate.extensions, _QUICK_EXTENSIONS)
    while True:
        verdict = monitor.judge(draws, with_cells=False)
        verdict = monitor.judge(draws) if verdict.passed else verdict
        has_diverged = verdict.diagnosis == "divergences" and gate.extensions
        if has_diverged and isinstance(run, Run) and run.shorten_steps():
            cures.append(SHORTENED)
        elif (
            verdict.diagnosis != "too few draws"
            or verdict.draws >= longest
            or _ESS_MARGIN * _least_ess(verdict) * longest / verdict.draws < gate.ess
        ):
            return draws, _noting(verdict, cures)
        draws = run.sample(verdict.draws)


def _resample_until_passed(
    run: ImportanceRun, length: int, monitor: Monitor
) -> tuple[Draws, Verdict]:
    """More proposals raise the ESS and sharpen Pareto k, but cannot mend an approximation."""
    draws = run.sample(length)
    while True:
        verdict = monitor.judge(draws)
        is_poor = (verdict.pareto_k or 0) > _HOPELESS_K or verdict.diagnosis == "separate modes"
        is_longest = verdict.draws >= length << monitor.gate.extensions
        if verdict.passed or is_poor or is_longest or _is_hopeless(verdict):
            return draws, verdict
        draws = run.sample(verdict.draws)


def needs_tempering(run: Run, verdict: Verdict, gate: Gate, growth: float) -> bool:
    """Whether the chains can be tempered, and would still fail when `growth` times as long."""
    if verdict.passed or verdict.draws < _FAIR_TRIAL or not run.can_temper:
        return False
    return growth <= 1 or growth * _least_ess(verdict) < gate.ess or _are_apart(verdict)


def _further(verdict: Verdict, longest: int) -> int | None:
    """How many more draws resampled chains get, or None if they need tempering.

    That would start from one point a chain, and so lose the variety of its lineages. While
    the chains are close, the same time is better spent on going on.
    """
    if verdict.draws >= longest and _are_apart(verdict):
        return None
    is_due = verdict.draws >= longest >= _FAIR_TRIAL
    limit = _LINEAGE_ALLOWANCE * longest if is_due else longest
    return min(verdict.draws, limit - verdict.draws)


def _noting(verdict: Verdict, notes: list[str]) -> Verdict:
    return replace(verdict, notes=(*verdict.notes, *notes))


def _is_only_short(verdict: Verdict) -> bool:
    """Whether a failure gives no sign that a chain is trapped."""
    return verdict.diagnosis == "too few draws" and not _are_apart(verdict)


def _least_ess(verdict: Verdict) -> float:
    return float(judged(verdict.table)[["ess_bulk", "ess_tail"]].min(axis=None))


def _is_hopeless(verdict: Verdict) -> bool:
    """Whether more draws could not change the verdict."""
    is_not_finite = verdict.draws >= FEWEST_DRAWS and verdict.table["rhat"].isna().all()
    return verdict.chains < 2 or verdict.diagnosis == "parameters only" or bool(is_not_finite)


def _are_apart(verdict: Verdict) -> bool:
    return bool(verdict.table.query("kind == 'global'")["rhat"].max() > APART_RHAT)
