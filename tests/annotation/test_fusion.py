import pytest
import torch

from hmlc import Hierarchy, metrics
from hmlc.annotation import ridge
from hmlc.annotation.fusion import Fusion
from hmlc.annotation.projection import Projection


def random(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def test_each_concept_leans_on_the_member_that_knows_it(device):
    labels = random(3000, 2) < 0.4
    members = random(2, 3000, 2, seed=1)
    members[0, :, 0], members[1, :, 1] = labels.T
    fusion = Fusion(Hierarchy.flat(["a", "b"])).to(device)
    weights = fusion.fit(members.to(device), labels.to(device), None, False).weights
    assert weights[0, 0] > 4 * weights[1, 0] and weights[1, 1] > 4 * weights[0, 1]


def test_a_member_that_hardly_varies_gets_little_weight():
    labels = random(500, 1) < 0.4
    members = torch.stack(
        [0.5 * labels + 0.5 * random(500, 1, seed=1), labels.float().mean() + 1e-3 * labels]
    )
    assert Fusion(Hierarchy.flat(["a"])).fit(members, labels, None, False).weights[1] < 1


def test_balancing_names_rare_labels_and_keeps_each_ranking():
    frequencies = torch.tensor([0.6] * 5 + [0.01] * 5)
    labels = random(2000, 10) < frequencies
    members = (frequencies + 0.1 * labels + 0.02 * random(2000, 10, seed=1))[None]
    hierarchy = Hierarchy.flat(list("abcdefghij"))
    plain, balanced = (Fusion(hierarchy).fit(members, labels, [1], on)(members) for on in (False, True))
    assert (
        metrics.scores_at_k(labels, plain).recall == 0.5 < 0.95 < metrics.scores_at_k(labels, balanced).recall
    )
    assert metrics.auc(labels, balanced) == metrics.auc(labels, plain) == 1


def test_balancing_keeps_labels_that_nearly_every_photo_has():
    frequencies = torch.tensor([1.0, 0.95, 0.3, 0.3, 0.3, 0.3])
    labels = random(2000, 6) < frequencies
    members = frequencies + 0.02 * (random(2000, 6, seed=1) - 0.5)
    members[:, 2:] = 0.1 + 0.7 * labels[:, 2:]
    fusion = Fusion(Hierarchy.flat(list("abcdef"))).fit(members[None], labels, [1], True)
    given = fusion(members[None]) >= fusion.thresholds
    assert given[:, :2].all() and torch.equal(given[:, 2:], labels[:, 2:])


@pytest.mark.parametrize("balance", [False, True])
def test_no_child_outscores_a_parent_in_a_graph(balance, device):
    edges = [(None, "a"), (None, "b"), ("a", "c"), ("b", "c"), ("c", "d"), ("a", "d"), ("b", "e")]
    hierarchy = Hierarchy.from_edges(edges)
    labels, members = hierarchy.encode(random(200, 5) < 0.2).to(device), random(3, 200, 5, seed=1).to(device)
    members[0, :50] = torch.nan
    scores = Fusion(hierarchy).to(device).fit(members, labels, None, balance)(members)
    assert all((scores[:, child] <= scores[:, parent]).all() for parent, child in hierarchy.edges)


@pytest.mark.parametrize("exact", [True, False])
def test_kernel_ridge_and_its_left_out_scores_match_scikit_learn(device, exact, monkeypatch):
    from sklearn.kernel_ridge import KernelRidge

    monkeypatch.setattr(ridge, "_COLUMNS_AT_ONCE", 16)
    if not exact:  # with every row a landmark, Nyström's method must give the same
        monkeypatch.setattr(ridge.KernelRidge, "_fit_exactly", lambda s, y: s._fit_on_landmarks(s._wide, y))
    rows, labels = (random(40, 12) * 0.8).half().float(), random(40, 2, seed=1) < 0.4
    prior, model = labels.float().mean(0), ridge.KernelRidge().to(device)
    left_out = model.fit([rows.to(device)], torch.ones(1, device=device), labels.to(device)).cpu()

    def theirs(known, asked):
        peer = KernelRidge(0.1, kernel="rbf", gamma=1).fit(rows[known], labels[known].float() - prior)
        return (torch.from_numpy(peer.predict(asked)) + prior).clamp(0, 1)

    close = {"atol": 0.01, "rtol": 0}
    for row in 0, 20, 39:
        torch.testing.assert_close(left_out[[row]], theirs(torch.arange(40) != row, rows[[row]]), **close)
    torch.testing.assert_close(model([rows.to(device) / 2]).cpu(), theirs(slice(None), rows / 2), **close)


def test_photos_beyond_the_landmarks_still_count(monkeypatch):
    monkeypatch.setattr(ridge, "MOST_LANDMARKS", 20)
    rows = random(500, 2)
    labels, model = rows[:, :1] > rows[:, 1:], ridge.KernelRidge()
    assert metrics.auc(labels, model.fit([rows], torch.ones(1), labels)) > 0.99
    assert len(model.landmarks) == 20


def test_projection_finds_the_principal_components(device):
    from sklearn.decomposition import PCA

    rows = (random(300, 60) - 0.5) * 0.8 ** torch.arange(60)
    ours = Projection(3, 0).to(device).fit(rows.to(device)).axes.cpu()
    overlaps = (ours.T * torch.from_numpy(PCA(3).fit(rows.numpy()).components_)).sum(1)
    assert overlaps.abs().min() > 0.999
