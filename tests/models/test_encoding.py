"""The default encoder's solver and evaluator, against SciPy and scikit-learn."""

import numpy as np
import pytest
import torch
from scipy.linalg import helmert
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge, RidgeCV

from voxelsight.schemas.steps import Monitor
from voxelsight_models.encoding import ridge
from voxelsight_models.encoding.noise import (
    SHRINKAGE,
    distances,
    uniform_noise,
    whitened_noise,
)
from voxelsight_models.regression import RidgePath, correlate, singular_directions


def log_evidence(features, target, alpha):
    """Of y = X w + b + noise, with w ~ N(0, s / alpha), noise ~ N(0, s) and the likeliest s."""
    contrasts = helmert(len(target))  # which leave the intercept b out
    seen, target = contrasts @ features, contrasts @ target
    shape = seen @ seen.T / alpha + np.eye(len(target))
    noise = target @ np.linalg.solve(shape, target) / len(target)
    return multivariate_normal(cov=noise * shape).logpdf(target)


def likeliest_ridge(features, target):
    """scikit-learn's fit at the likeliest of our penalties, and its log evidence."""
    alphas = RidgePath(torch.tensor(features - features.mean(0))).alphas.numpy()
    evidence = [log_evidence(features, target, alpha) for alpha in alphas]
    return Ridge(alphas[np.argmax(evidence)]).fit(features, target), max(evidence)


@pytest.mark.parametrize("features", [5, 50])
def test_ridge_matches_scikit_learn(features):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, features)), rng.normal(size=(30, 3))
    centred, targets = torch.tensor(x - x.mean(0)), torch.tensor(y - y.mean(0))
    path, alpha = RidgePath(centred), torch.tensor(7.0)
    np.testing.assert_allclose(
        path.weights(path.solve(targets, alpha)).T, Ridge(7).fit(x, y).coef_, atol=1e-8
    )
    errors = RidgeCV(path.alphas.tolist(), store_cv_results=True).fit(x, y).cv_results_
    np.testing.assert_allclose(path.leave_one_out(targets), errors.sum((0, 1)), rtol=1e-8)


@pytest.mark.parametrize("features", [5, 50])
def test_each_voxel_gets_the_penalty_that_is_likeliest_for_it(features):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, features))
    y = x @ rng.normal(size=(features, 4)) * [0, 0.1, 0.5, 3] + rng.normal(size=(30, 4))
    path = RidgePath(torch.tensor(x - x.mean(0)))
    coefficients, evidence = path.solve_each(torch.tensor(y - y.mean(0)))

    fits, expected = zip(*(likeliest_ridge(x, voxel) for voxel in y.T), strict=True)
    assert len({fit.alpha for fit in fits}) > 2
    np.testing.assert_allclose(path.weights(coefficients).T, [f.coef_ for f in fits], atol=1e-6)
    constant = 29 / 2 * (1 + np.log(2 * np.pi / 29))  # the same for every model of 30 stimuli
    np.testing.assert_allclose(evidence - constant, expected, atol=1e-4)


def test_the_encoder_averages_its_windows_by_their_evidence(monkeypatch):
    monkeypatch.setattr(ridge, "WINDOWS", ((1, 0.5, 0.14), (2, 0.15, 0.1)))
    rng = np.random.default_rng(0)
    maps = rng.normal(size=(30, ridge.CELLS**2, 2)).astype(np.float32)
    responses = (maps[:, [18, 45], 0] * [3, 1] + rng.normal(size=(30, 2))).astype(np.float32)
    features = maps.reshape(30, -1)
    windows = [np.kron(modes.double(), np.eye(2)) for modes in ridge.windows(torch.device("cpu"))]

    def reference(stimuli, voxel):
        fits, evidence = zip(
            *(likeliest_ridge(features[stimuli] @ w, responses[stimuli, voxel]) for w in windows),
            strict=True,
        )
        each = [window @ fit.coef_ for window, fit in zip(windows, fits, strict=True)]
        return softmax(np.array(evidence) / ridge.TEMPERATURE) @ each

    fit = ridge.WindowedRidge(torch.tensor(features), torch.tensor(responses), Monitor())
    weights, held_out = fit.weights(torch.arange(2), lambda own: own), fit.held_out
    np.testing.assert_allclose(
        fit.fitted, (features - features.mean(0)) @ weights.numpy(), atol=1e-3
    )
    for voxel in range(2):
        np.testing.assert_allclose(weights[:, voxel], reference(slice(None), voxel), atol=1e-3)
        # The first fold holds out six stimuli.
        expected = (features - features.mean(0))[:6] @ reference(slice(6, None), voxel)
        np.testing.assert_allclose(held_out[:6, voxel], expected, atol=1e-3)


def test_leaving_out_a_windows_weak_axes_costs_next_to_no_accuracy(monkeypatch):
    monkeypatch.setattr(ridge, "WINDOWS", ridge.WINDOWS[:1])
    torch.manual_seed(0)
    features = (torch.randn(600, ridge.CELLS**2, 16) / torch.arange(1, 17) ** 2).flatten(1)
    (modes,) = ridge.windows(torch.device("cpu"))
    signal = features @ (modes @ torch.randn(modes.shape[1], 16 * 20)).view(-1, 20)
    responses = signal + signal.std() * torch.randn(600, 20)

    def accuracy(axes):
        monkeypatch.setattr(ridge, "FEWEST_AXES", axes)
        fit = ridge.WindowedRidge(features[:400], responses[:400], Monitor())
        assert fit.windows[0].scores.shape[1] == axes
        predicted = features[400:] @ fit.weights(torch.arange(20), lambda own: own)
        return float(correlate(predicted, signal[400:]).mean())

    assert accuracy(100) > accuracy(300) - 0.005 > 0.85


def test_the_directions_of_a_wide_matrix_are_those_of_its_svd():
    values = torch.randn(20, 90, generator=torch.Generator().manual_seed(0))
    values -= values.mean(0)  # so that its last direction is arbitrary
    singular, directions = singular_directions(values, 20)
    _, expected, their_directions = np.linalg.svd(values.numpy(), full_matrices=False)
    np.testing.assert_allclose(singular, expected, atol=1e-3)
    np.testing.assert_allclose(
        abs(directions.numpy() @ their_directions.T)[:19, :19], np.eye(19), atol=1e-3
    )
    np.testing.assert_allclose(directions @ directions.T, np.eye(20), atol=1e-4)


class Cortex:
    """Forty voxels of unequal scale, whose signal has six dimensions and whose noise is shared."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        scale = self.rng.uniform(0.5, 4, 40)
        shared = 1.5 * self.rng.choice([-1, 1], (2, 40))
        self.noise = (shared.T @ shared + np.eye(40)) * np.outer(scale, scale)
        self.tuning = (0.3 * self.rng.normal(size=(6, 40)) + 0.5 * shared[0]) * scale

    def signal(self, stimuli):
        return torch.tensor(self.rng.normal(size=(stimuli, 6)) @ self.tuning).float()

    def residuals(self, trials):
        return torch.tensor(self.rng.multivariate_normal(np.zeros(40), self.noise, trials)).float()

    def evaluator(self, model_error=0.0):
        fitted = self.signal(4000), self.residuals(40_000)
        return whitened_noise(torch.arange(40), *fitted, torch.ones(4000), model_error)


@pytest.mark.parametrize("repeats", [1, 4])
def test_the_whitened_distance_is_a_gaussian_log_likelihood(repeats):
    cortex = Cortex()
    evaluator, candidates = cortex.evaluator(), cortex.signal(50)
    response = cortex.signal(1) + cortex.residuals(1)
    measured, precision = evaluator.measure(response, torch.tensor([repeats]))
    found = distances(measured, precision, evaluator.project(candidates))[0] * measured.shape[1]

    shrunk = (1 - SHRINKAGE) * cortex.noise + SHRINKAGE * np.diag(np.diag(cortex.noise))
    expected = -2 * multivariate_normal(response[0], shrunk / repeats).logpdf(candidates)
    # The covariance is estimated, and a constant does not rank candidates.
    gap = (found - found.mean()).numpy() - (expected - expected.mean())
    assert gap.std() < 0.02 * expected.std()


def test_under_shared_noise_whitening_picks_the_true_stimulus_more_often():
    cortex = Cortex()
    predicted = cortex.signal(200)
    responses = predicted + cortex.residuals(200)

    def identified(evaluator):
        measured = evaluator.measure(responses, torch.ones(200))
        nearest = distances(*measured, evaluator.project(predicted)).argmin(1)
        return float((nearest == torch.arange(200)).float().mean())

    assert identified(cortex.evaluator()) > 1.5 * identified(uniform_noise(torch.arange(40)))


def test_repeats_do_not_average_the_encoders_own_error_away():
    evaluator = Cortex().evaluator(model_error=0.1)
    once, endlessly = evaluator.precision(torch.tensor([1.0, 1e9]))
    signal = evaluator.project(Cortex().signal(4000)).var(0)[:6]  # of other stimuli
    torch.testing.assert_close(once, torch.ones(40))
    torch.testing.assert_close(endlessly[:6], 1 + 1 / (0.1 * signal), rtol=0.1, atol=0)
