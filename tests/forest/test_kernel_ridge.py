import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from hmlc.forest import kernel_ridge
from hmlc.forest.kernel_ridge import fit_on_landmarks, spread_evenly
from pcanet_torch._core.distances import squared_distances

GROUPS = torch.tensor([7, 3, 7, 5, 5, 5] + [9] * 14 + list(range(10, 30)))


def problem():
    generator = torch.Generator().manual_seed(0)
    return torch.rand(40, 12, generator=generator) * 0.8, torch.randn(40, 2, generator=generator)


def fitted(rows, targets, count, groups, device):
    rows, landmarks = rows.to(device), spread_evenly(len(rows), count, device)

    def kernel(chosen):
        return squared_distances(rows[chosen], rows[landmarks]).neg().exp()

    fit = fit_on_landmarks(kernel, landmarks, targets.to(device), 0.1, groups.to(device))
    return (kernel(slice(None)) @ fit.coefficients).cpu(), fit.left_out.cpu()


def check(peer, features, targets, answers, left_out):
    def theirs(known):
        return torch.from_numpy(peer.fit(features[known], targets[known]).predict(features)).float()

    torch.testing.assert_close(answers, theirs(slice(None)), atol=1e-3, rtol=0)
    for group in 7, 3, 5, 9, 29:
        own = group == GROUPS
        torch.testing.assert_close(left_out[own], theirs(~own)[own], atol=1e-3, rtol=0)


def test_the_exact_fit_and_its_left_out_answers_match_scikit_learn(device, monkeypatch):
    monkeypatch.setattr(kernel_ridge, "_COLUMNS_AT_ONCE", 16)
    rows, targets = problem()
    check(KernelRidge(0.1, kernel="rbf", gamma=1), rows, targets, *fitted(rows, targets, 40, GROUPS, device))


@pytest.mark.parametrize("count", [8, 20])
def test_the_fit_on_landmarks_is_ridge_regression_on_whitened_kernel_values(count, device, monkeypatch):
    monkeypatch.setattr(kernel_ridge, "_ROWS_AT_ONCE", 16)
    rows, targets = problem()
    landmarks = spread_evenly(40, count)
    kernel = torch.cdist(rows.double(), rows[landmarks].double()).square().neg().exp()
    values, vectors = torch.linalg.eigh(kernel[landmarks] + 1e-3 * torch.eye(count))
    features = kernel @ vectors / values.sqrt()
    check(Ridge(0.1, fit_intercept=False), features, targets, *fitted(rows, targets, count, GROUPS, device))
