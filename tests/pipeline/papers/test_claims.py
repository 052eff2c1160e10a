import pytest

from regsweep_pipeline.papers.extended_studies import SHORT_FITS_STUDY
from regsweep_pipeline.papers.reproduction import CLAIMS, Reproduction
from regsweep_pipeline.papers.results import collect_paper_results
from regsweep_pipeline.papers.verdicts import Outcome, Verdict, aggregate_outcomes, evaluate_claim
from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import set_status
from tests.pipeline.papers.synthetic_results import make_study_results, set_values, shift_test_scores

NESS, OX, SBLLM = "hamamoto_ness", "hamamoto_8ox", "guijarro"
PASS, FAIL, INCONCLUSIVE, NOT_EVALUATED = Outcome
STUDIES = make_study_results()


def evaluate_modified(number, names=(), modify=None, studies=STUDIES):
    """Evaluate claim `number` after applying `modify` to the studies `names`. None removes a study."""
    modified = studies | {name: modify(studies[name]) for name in names}
    results = collect_paper_results({name: ds for name, ds in modified.items() if ds is not None})
    return evaluate_claim(CLAIMS[number - 1], results)


def get_verdict(*args, **kwargs):
    return evaluate_modified(*args, **kwargs).verdict


def get_alternating_signs(ds):
    return (-1) ** ds.trial


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ([PASS, PASS], Verdict.HOLDS),
        ([PASS, FAIL], Verdict.HOLDS_IN_PART),
        ([PASS, FAIL, FAIL], Verdict.DOES_NOT_HOLD),
        ([PASS, INCONCLUSIVE, INCONCLUSIVE], Verdict.HOLDS_WHERE_DECIDED),
        ([PASS, FAIL, INCONCLUSIVE], Verdict.HOLDS_IN_PART),
        ([INCONCLUSIVE, INCONCLUSIVE], Verdict.INCONCLUSIVE),
        ([PASS, PASS, NOT_EVALUATED], Verdict.HOLDS_WHERE_DECIDED),
        ([FAIL, FAIL, NOT_EVALUATED], Verdict.DOES_NOT_HOLD),
        ([PASS, NOT_EVALUATED], Verdict.NOT_COMPARABLE),
    ],
)
def test_outcomes_are_aggregated_into_a_verdict(outcomes, expected):
    assert aggregate_outcomes(outcomes) is expected


@pytest.mark.parametrize("number", range(1, 8))
def test_each_claim_can_hold_be_not_run_and_be_not_comparable(number):
    assert get_verdict(number) is Verdict.HOLDS
    assert get_verdict(number, STUDIES, lambda ds: None) is Verdict.NOT_RUN
    assert (
        get_verdict(number, STUDIES, lambda ds: set_status(ds, Status.FAILED, trial=0))
        is Verdict.NOT_COMPARABLE
    )
    assert get_verdict(number, STUDIES, lambda ds: set_status(ds, Status.PENDING)) is Verdict.NOT_COMPARABLE


@pytest.mark.parametrize(
    ("names", "epochs", "spread", "expected"),
    [
        ([NESS, OX], 199, 0, Verdict.HOLDS),
        ([OX], 201, 0, Verdict.HOLDS_IN_PART),
        ([NESS], 201, 0, Verdict.DOES_NOT_HOLD),
        ([NESS, OX], 201, 50, Verdict.INCONCLUSIVE),
    ],
)
def test_the_speed_up_threshold_is_ten(names, epochs, spread, expected):
    def set_epochs(ds):
        return set_values(ds, "epochs", ds.weight_decay == -0.1, epochs + spread * get_alternating_signs(ds))

    assert get_verdict(1, names, set_epochs) is expected


@pytest.mark.parametrize(
    ("names", "increase", "spread", "expected"),
    [
        ([OX], 0.012, 0, Verdict.HOLDS),
        ([OX], 0.028, 0, Verdict.HOLDS_IN_PART),
        ([NESS, OX], 0.2, 0, Verdict.DOES_NOT_HOLD),
        ([OX], 0.028, 0.05, Verdict.HOLDS_WHERE_DECIDED),
        ([OX], 0.012, 0.05, Verdict.HOLDS_WHERE_DECIDED),
    ],
)
def test_the_error_interval_is_compared_with_a_margin_of_two_points(names, increase, spread, expected):
    def increase_error(ds):
        return shift_test_scores(ds, ds.weight_decay == -0.1, increase + spread * get_alternating_signs(ds))

    assert get_verdict(2, names, increase_error) is expected


def test_weights_must_double_and_fits_must_stop_before_the_epoch_limit():
    def shrink_weights(ds):
        return set_values(ds, "weight_norm", ds.weight_decay < 0, 19)

    def reach_epoch_limit(ds):
        return set_values(ds, "stopped_flat", ds.weight_decay < 0, 0.4)

    assert get_verdict(3, [NESS, OX], shrink_weights) is Verdict.HOLDS_IN_PART
    assert get_verdict(3, [NESS, OX], reach_epoch_limit) is Verdict.HOLDS_IN_PART
    assert (
        get_verdict(3, [NESS, OX], lambda ds: shrink_weights(reach_epoch_limit(ds))) is Verdict.DOES_NOT_HOLD
    )


def test_the_best_decay_must_differ_significantly():
    def make_one_decay_best(ds):
        return shift_test_scores(ds, ds.weight_decay == -0.1, -0.1)

    def tie_with_best(ds):
        tied = ds.test_error.min("setting") + 0.0001 + 0.01 * get_alternating_signs(ds)
        return set_values(ds, "test_error", ds.weight_decay == -0.1, tied)

    assert get_verdict(4, [NESS], make_one_decay_best) is Verdict.DOES_NOT_HOLD
    assert get_verdict(4, [NESS], tie_with_best) is Verdict.INCONCLUSIVE


def test_positive_decays_are_excluded_from_the_best_decay():
    def make_positive_decay_best(ds):
        decays = ds.weight_decay.where(ds.weight_decay < 0, 0.1)
        return shift_test_scores(ds, ds.weight_decay == 0, -0.3).assign_coords(weight_decay=decays)

    assert get_verdict(4, [NESS], make_positive_decay_best) is Verdict.HOLDS


def test_both_curves_must_have_the_published_shape():
    def invert_train(ds):
        return ds.assign(train_mse=1 - ds.train_mse)

    def move_minimum(ds, alpha):
        return shift_test_scores(ds, ds.alpha != alpha, 0.5)

    assert get_verdict(5, [SBLLM], invert_train) is Verdict.HOLDS_IN_PART
    assert get_verdict(5, [SBLLM], lambda ds: move_minimum(ds, 0.1)) is Verdict.HOLDS_IN_PART
    assert get_verdict(5, [SBLLM], lambda ds: invert_train(move_minimum(ds, 0))) is Verdict.DOES_NOT_HOLD


@pytest.mark.parametrize(
    ("datasets", "expected"),
    [(["iris"], Verdict.HOLDS_IN_PART), (STUDIES[SBLLM].dataset, Verdict.DOES_NOT_HOLD)],
)
def test_alpha_must_improve_every_dataset(datasets, expected):
    def remove_gain(ds):
        return shift_test_scores(ds, (ds.alpha == 0) & ds.dataset.isin(datasets), -0.1)

    assert get_verdict(6, [SBLLM], remove_gain) is expected


def test_a_gain_outside_the_stated_grid_is_ignored():
    def move_gain_off_grid(ds):
        return shift_test_scores(shift_test_scores(ds, ds.alpha == 0, -0.1), ds.alpha == 0.1, -0.53)

    assert get_verdict(6, [SBLLM], move_gain_off_grid) is Verdict.DOES_NOT_HOLD


def test_a_gain_that_varies_between_folds_is_inconclusive_by_the_default_test():
    def vary_folds(ds):
        return ds.assign(fold_score=ds.fold_score + (ds.alpha == 0) * 0.2 * (ds.fold - 2))

    result = evaluate_modified(6, [SBLLM], vary_folds)
    assert result.verdict is Verdict.INCONCLUSIVE
    assert result.outcome_counts == {
        "By the paper's test": "16 pass",
        "By the default test": "16 inconclusive",
    }


def improve_original(ds, mask=True):
    """Make `original` better than `sbllm` at α = 0, but not at its best α."""
    return shift_test_scores(ds, (ds.trainer == "original") & mask, -0.15)


def test_the_scaled_loss_is_compared_with_the_original_at_alpha_zero():
    assert (
        get_verdict(7, [SBLLM], lambda ds: improve_original(ds, ds.dataset == "iris"))
        is Verdict.HOLDS_IN_PART
    )
    assert (
        get_verdict(7, [SBLLM], lambda ds: improve_original(ds, ds.dataset != "iris"))
        is Verdict.DOES_NOT_HOLD
    )


def test_a_verdict_depends_on_unstated_settings_only_if_the_sensitivity_study_reverses_it():
    supporting, refuting = STUDIES[SBLLM], improve_original(STUDIES[SBLLM])
    results = Reproduction({SBLLM: refuting, SHORT_FITS_STUDY: supporting}).claim_results
    assert [result.verdict for result in results[4:]] == [
        Verdict.HOLDS,
        Verdict.HOLDS,
        Verdict.SETTING_DEPENDENT,
    ]
    assert results[6].outcome_counts == {"Lower test error": "16 fail"}
    assert "noise=0.01, max_epochs=10, explored after the results were known" in results[6].rationale
    confirmed = Reproduction({SBLLM: refuting, SHORT_FITS_STUDY: refuting}).claim_results[6]
    assert confirmed.verdict is Verdict.DOES_NOT_HOLD


def test_two_trials_are_too_few_for_a_verdict():
    results = Reproduction(make_study_results(trials=2)).claim_results
    assert [result.verdict for result in results] == [Verdict.NOT_COMPARABLE] * 7


def test_a_claim_is_not_run_without_its_required_datasets():
    offline = {
        NESS: STUDIES[NESS],
        SBLLM: STUDIES[SBLLM].sel(dataset=["lorenz", "henon", "mackey_glass", "iris"]),
    }
    results = Reproduction(offline).claim_results
    assert [result.claim.number for result in results if result.verdict is Verdict.NOT_RUN] == [2, 5, 6]
    assert results[0].rationale.endswith("Without 8ox.")
    assert results[6].rationale.endswith("Without 12 datasets.")
