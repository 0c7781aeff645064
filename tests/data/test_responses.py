"""Single-trial responses from time series: the solver, its accuracy, and awkward runs."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg, stats

from benchmarks import responses as benchmark
from benchmarks.scans import DESIGNS, PLAIN, Protocol, scan
from voxelsight.schemas.errors import InputError
from voxelsight_data.timeseries import Events, Run, estimate_responses, selection, staging
from voxelsight_data.timeseries.design import DELAYS, ONLY_CANONICAL, STEP, Design, shapes
from voxelsight_data.timeseries.evidence import MEAN_RATIOS, RATIOS, Decomposition, Evidence
from voxelsight_data.timeseries.noise import Noise, autoregressive

SMALL = Protocol(runs=3, trials=30, voxels=300, signal=1.0)


@pytest.fixture(scope="module")
def session():
    return scan(SMALL, 500)


@pytest.fixture(scope="module")
def clean(session):
    return estimate_responses(session.runs)


def changed(session, **changes):
    """The runs, with each named field given by a function of the run."""
    return [replace(run, **{k: f(run) for k, f in changes.items()}) for run in session.runs]


def agreement(one, other):
    return np.median((stats.zscore(one) * stats.zscore(other)).mean(0))


def test_the_solver_agrees_with_dense_gaussian_algebra():
    rng, lengths, voxels, spread = np.random.default_rng(0), (30, 12), 3, 5
    evidence, runs = Evidence(voxels, 2, 2), []
    for length, events in zip(lengths, (7, 15), strict=True):  # also more events than volumes
        x, y = rng.normal(size=(2, events, length)), rng.normal(size=(voxels, length))
        drift, nuisance = rng.normal(size=(2, length, 2))
        spectrum, shares = autoregressive(0.4, length), np.eye(2)[np.arange(events) % 2]
        solver = Decomposition.of(x, shares, Noise.of(spectrum, drift, nuisance))
        evidence.begin_run(solver, length - 2)
        evidence.add(slice(None), y, y**2)
        runs.append((x, y, drift, np.diag(spectrum) + nuisance @ nuisance.T, shares, solver))
    fit = evidence.fit(slice(None))

    xs, ys, drifts, noises, shares, solvers = zip(*runs, strict=True)
    free, shares = linalg.null_space(linalg.block_diag(*drifts).T), np.vstack(shares)
    y, noise = free.T @ np.hstack(ys).T, free.T @ linalg.block_diag(*noises) @ free

    def log_likelihood(covariance):
        energy = (y * np.linalg.solve(covariance, y)).sum(0)
        return -(np.linalg.slogdet(covariance)[1] + len(y) * np.log(energy)) / 2

    for shape in range(2):
        x = free.T @ linalg.block_diag(*(each[shape].T for each in xs))
        prior = RATIOS[spread] * np.eye(len(shares)) + MEAN_RATIOS[spread] * shares @ shares.T
        covariance = noise + x @ prior @ x.T
        expected = log_likelihood(covariance) - log_likelihood(noise)
        assert np.allclose(fit.log_likelihood[shape, spread] - fit.silent, expected, atol=1e-3)
        means, spreads = fit.means[shape, spread].T, np.full(voxels, RATIOS[spread] ** 0.5)
        found = [
            s.solver().deviations(shape, rows, means, spreads).T
            for s, rows in zip(solvers, ys, strict=True)
        ]
        posterior = prior @ x.T @ np.linalg.solve(covariance, y)
        assert np.allclose(np.vstack(found) + shares @ means.T, posterior, atol=1e-4)


def test_a_regressor_is_its_boxcar_convolved_with_the_shape():
    events, times = Events.of([1.23, 7.5, -3.0], [2.0, 0.4, 2.0]), np.arange(0.5, 50, 1.5)
    found = Design.of([events]).regressors(events, times, ONLY_CANONICAL)[0]
    shape = shapes()[ONLY_CANONICAL[0]]
    assert np.allclose(shapes().argmax(1) * STEP, DELAYS, atol=0.1)
    for column, onset, duration in zip(found.T, events.onsets, events.durations, strict=True):
        course = np.convolve(shape, np.ones(round(duration / STEP)))
        course /= np.convolve(shape, np.ones(round(2 / STEP))).max()
        expected = np.interp(times - onset, STEP * np.arange(1, len(course) + 1), course, 0, 0)
        assert np.allclose(column, expected, atol=2e-3)


@pytest.mark.parametrize("design", DESIGNS)
def test_responses_are_closer_to_the_planted_ones_than_nilearns(design):
    session = scan(replace(DESIGNS[design], runs=3, voxels=250), 500)
    theirs = [benchmark.nilearn_responses(session.runs, separate, "ols") for separate in (0, 1)]
    ours = estimate_responses(session.runs).values
    assert session.score(ours) > 1.1 * max(map(session.score, theirs))


def test_trials_4_s_apart_are_recovered_with_their_delays_and_size():
    session = scan(replace(PLAIN, voxels=1000), 500)
    found = estimate_responses(session.runs)
    quality, both = found.quality, found.quality.responding & session.responds
    assert session.score(found.values) > 0.41
    assert np.corrcoef(quality.delay[both], session.delays[both])[0, 1] > 0.3
    assert found.values[:, both].mean() == pytest.approx(session.planted[:, both].mean(), rel=0.2)
    assert (
        quality.kept[session.responds].mean() > 0.8 > 0.25 > quality.kept[~session.responds].mean()
    )
    assert quality.variance_explained[both].mean() > 0.03
    assert quality.variance_explained[~session.responds].mean() < 0.005


def test_a_signal_that_every_voxel_shares_is_not_taken_for_noise():
    session = scan(replace(SMALL, runs=6, voxels=800, responding=1, features=4, signal=0.6), 500)
    assert session.score(estimate_responses(session.runs).values) > 0.3


def test_haxbys_categories_decode_better_than_from_nilearns_responses(real_data):
    for early in benchmark.HAXBY_SHIFTS:
        runs, categories = benchmark.haxby_runs(real_data, early)
        found = estimate_responses(runs)
        theirs = benchmark.nilearn_responses(runs, separate=False, noise_model="ols")
        scores = [
            benchmark.decoding(each, categories, found.runs) for each in (found.values, theirs)
        ]
        assert np.mean(scores[0]) >= np.mean(scores[1])
        assert found.quality.alignment.misaligned == (not early)


@pytest.mark.parametrize("by_picture", [False, True])
def test_forrests_blocks_agree_within_a_category(real_data, by_picture):
    same, different = benchmark.forrest_agreement(real_data, by_picture)
    assert same > different + 0.3


def test_runs_are_read_once_and_blocks_and_disk_change_nothing(
    session, clean, tmp_path, monkeypatch
):
    monkeypatch.setattr(staging, "BLOCK", 64)
    read, shares = [], []
    runs = changed(session, series=lambda run: lambda: read.append(1) or run.series)
    found = estimate_responses(runs, tmp_path / "r.npy", tmp_path, lambda s, _: shares.append(s))
    assert np.allclose(np.load(tmp_path / "r.npy"), clean.values, atol=5e-3)
    assert isinstance(found.values, np.memmap) and len(read) == len(runs)
    assert [path.name for path in tmp_path.iterdir()] == ["r.npy"]
    assert shares == sorted(shares) and shares[-1] < 1


def test_the_start_time_moves_the_volumes_against_the_onsets(session, clean):
    runs = [replace(run, start_time=0.75) for run in session.shifted(-0.75)]
    assert np.allclose(estimate_responses(runs).values, clean.values, atol=5e-3)


def test_what_unusable_volumes_hold_does_not_matter(session):
    def usable(run):
        return ~np.isin(np.arange(len(run.series)), [0, 1, 40])

    def spoilt(run):
        return np.where(usable(run)[:, None], run.series, 1e7)

    found = estimate_responses(changed(session, usable=usable, series=spoilt)).values
    assert np.array_equal(found, estimate_responses(changed(session, usable=usable)).values)
    assert session.score(found) > 0.5


def test_first_volumes_that_are_too_bright_are_left_out_though_nothing_marks_them(session):
    def series(run):
        return run.series * np.r_[1.3, 1.1, np.ones(len(run.series) - 2)][:, None]

    marked = changed(session, usable=lambda run: np.arange(len(run.series)) >= 2)
    found = estimate_responses(changed(session, series=series))
    assert np.allclose(found.values, estimate_responses(marked).values, atol=1e-4)


@pytest.mark.parametrize("scale", [lambda y: (y - y.mean(0)) * 1e-9, stats.zscore])
def test_demeaned_runs_keep_their_own_units(session, clean, scale):
    found = estimate_responses(changed(session, series=lambda run: scale(run.series)))
    assert (clean.units, found.units) == ("percent signal change", "the runs' own units")
    assert session.score(found.values) > session.score(clean.values) - 0.03


def test_flat_and_missing_voxels_give_zero_and_spoil_no_others(session, clean):
    def series(run):
        padded = np.hstack([run.series, np.full((len(run.series), 4), [0, 7.1, np.nan, np.inf])])
        padded[5, 0] = np.nan
        padded[:, 1] *= run is not session.runs[0]
        return padded

    found = estimate_responses(changed(session, series=series))
    assert np.isfinite(found.values).all() and not found.values[:, -4:].any()
    assert not found.quality.kept[-4:].any() and np.isnan(found.quality.delay[-4:]).all()
    assert agreement(found.values[:, :-4], clean.values) > 0.99


def test_repeated_constant_and_unknown_confounds_change_nothing(session, clean):
    def confounds(run):
        useless = np.full((len(run.series), 2), [3.0, np.nan])
        return np.hstack([run.confounds, run.confounds @ np.ones((6, 2)), useless])

    found = estimate_responses(changed(session, confounds=confounds))
    assert agreement(found.values, clean.values) > 0.999


def test_a_confound_is_removed_from_the_one_voxel_that_has_it(session, clean):
    voxel = int(clean.quality.variance_explained.argmax())

    def artefact(run):
        return np.sin(np.arange(len(run.series)) / 3)

    def series(run):
        return run.series + np.outer(artefact(run), np.arange(SMALL.voxels) == voxel) * 200

    def error(**changes):
        found = estimate_responses(changed(session, series=series, **changes)).values
        return 1 - np.corrcoef(found[:, voxel], session.planted[:, voxel])[0, 1]

    assert error(confounds=lambda run: np.c_[run.confounds, artefact(run)]) < error() / 2


def test_other_events_are_modelled_and_get_no_row(session, clean):
    is_trial = np.arange(SMALL.trials) % 3 > 0
    kinds = [f"kind {index % 5}" for index in range(SMALL.trials)]

    def marked(run):
        return Events.of(run.events.onsets, run.events.durations, is_trial, kinds)

    def omitted(run):
        return Events.of(run.events.onsets[is_trial], run.events.durations[is_trial])

    found, rows = estimate_responses(changed(session, events=marked)), np.tile(is_trial, 3)
    trials = replace(session, planted=session.planted[rows])
    assert found.events.tolist() == np.flatnonzero(is_trial).tolist() * 3
    assert trials.score(found.values) > trials.score(clean.values[rows]) - 0.04
    without = estimate_responses(changed(session, events=omitted))
    assert trials.score(found.values) > trials.score(without.values) + 0.02


def test_events_may_come_in_any_order_and_without_durations(session, clean):
    runs = changed(session, events=lambda run: Events.of(run.events.onsets[::-1] + 0.5, np.nan))
    found = estimate_responses(runs).values.reshape(3, SMALL.trials, -1)[:, ::-1]
    assert agreement(np.vstack(found), clean.values) > 0.98


def test_a_run_without_trials_has_no_rows(session):
    resting = replace(session.runs[0], events=Events.of([]))
    found = estimate_responses([resting, *session.runs[1:]])
    assert set(found.runs) == {1, 2} and len(found.quality.run_alignments) == 3


@pytest.mark.parametrize("volumes", [8, 15, 40])
@pytest.mark.parametrize("voxels", [1, 3, 300])
@pytest.mark.parametrize("onsets", [[2.0], [0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9], [-20, 11.9]])
@pytest.mark.filterwarnings("error")
def test_one_short_run_gives_finite_responses(volumes, voxels, onsets):
    whole = scan(replace(SMALL, runs=1, responding=0), 500).runs[0]
    run = Run(whole.series[:volumes, :voxels], 1.5, Events.of(onsets))
    found = estimate_responses([replace(run, confounds=whole.confounds[:volumes])])
    assert found.values.shape == (len(onsets), voxels) and np.isfinite(found.values).all()
    assert found.quality.kept.any() and not found.quality.alignment.misaligned


@pytest.mark.parametrize("voxels", [5, 300])
@pytest.mark.filterwarnings("error")
def test_runs_without_noise_give_the_planted_responses(voxels):
    rng, events = np.random.default_rng(0), Events.of(np.arange(5, 150, 6.3), 1.0)
    regressors = Design.of([events]).regressors(events, np.arange(170.0), ONLY_CANONICAL)[0]
    planted = rng.normal(1, 1, (len(events.onsets), voxels))
    found = estimate_responses([Run(regressors @ planted, 1.0, events)] * 2)
    assert agreement(found.values[: len(planted)], planted) > 0.99


@pytest.mark.parametrize("design", DESIGNS)
def test_misalignment_is_found_with_its_shift_and_not_otherwise(design):
    protocol = replace(DESIGNS[design], runs=4, voxels=300, signal=1.0)
    session = scan(protocol, 501)
    for runs in (session.runs, scan(replace(protocol, responding=0), 501).runs):
        quality = estimate_responses(runs).quality
        assert not any(each.misaligned for each in [quality.alignment, *quality.run_alignments])
    late = estimate_responses(session.shifted(-6)).quality.alignment
    assert late.misaligned and late.shift == pytest.approx(-6, abs=1.5)
    alone = estimate_responses(session.shifted(8, range(1))).quality.run_alignments
    assert [each.misaligned for each in alone] == [True, False, False, False]
    assert alone[0].shift == pytest.approx(8, abs=1.5)


def test_a_strong_response_to_a_button_after_each_trial_is_no_misalignment():
    protocol = replace(SMALL, runs=6, gaps=(7.0, 14.0), signal=1.5)
    runs, is_trial = [], np.repeat([True, False], protocol.trials)
    for run in scan(protocol, 500).runs:  # most voxels that respond do so to the button
        series, onsets = run.series.copy(), run.events.onsets
        series[:, :25] = np.roll(series[:, :25], -3, axis=0)
        events = Events.of(np.r_[onsets - 3 * run.tr, onsets], 1.0, is_trial, "button")
        runs.append(Run(series, run.tr, events))
    quality = estimate_responses(runs).quality
    assert not any(each.misaligned for each in [quality.alignment, *quality.run_alignments])
    unmarked = [replace(run, events=Events.of(run.events.onsets[is_trial])) for run in runs]
    assert estimate_responses(unmarked).quality.alignment.misaligned


def test_without_signal_some_voxels_are_still_kept():
    quality = estimate_responses(
        scan(replace(PLAIN, runs=3, voxels=1500, responding=0), 500).runs
    ).quality
    assert quality.responding.sum() < selection.FEWEST_RESPONDING <= quality.kept.sum() <= 500
    assert quality.alignment.shift is None


def test_only_the_strongest_of_a_whole_brain_are_kept(session, monkeypatch):
    monkeypatch.setattr(selection, "MOST", 60)
    kept = estimate_responses(session.runs).quality.kept
    assert kept.sum() == 60 and session.responds[kept].all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: {"series": run.series[:, :10]}, "run 1 has 300 voxels, but run 2 has 10"),
        (lambda run: {"series": run.series[0]}, r"must be \(volumes, voxels\)"),
        (lambda run: {"series": stats.zscore(run.series)}, "run 2 has had its mean removed"),
        (lambda run: {"series": 0 * run.series}, "No voxel of run 2 changes"),
        (lambda run: {"confounds": run.confounds[:9]}, "its confounds have 9 rows"),
        (lambda run: {"usable": np.arange(len(run.series)) < 5}, "has 5 usable volumes"),
        (lambda run: {"events": Events.of([8000])}, "has a trial at 8000 s"),
        (lambda run: {"events": Events.of([np.nan])}, "needs an onset"),
        (lambda run: {"events": Events.of([1, 2], [1, -1])}, "must be 0 or more"),
        (lambda run: {"events": Events.of([1, 2], [1, 1, 1])}, "2 onsets but 3 durations"),
        (lambda run: {"tr": 0}, "positive number of seconds"),
    ],
)
def test_runs_that_make_no_sense_are_refused(session, change, message):
    first, second, _ = session.runs
    with pytest.raises(InputError, match=message):
        estimate_responses([first, replace(second, **change(second))])
