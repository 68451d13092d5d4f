import pytest
import torch

from hmlc import Hierarchy, metrics
from hmlc.annotation.fusion import Evidence, Fusion
from hmlc.annotation.kernel_member import KernelMember, set_shares
from hmlc.annotation.projection import Projection
from hmlc.annotation.weights import earns_weight, learnt_weights


def random(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def fitted(hierarchy, members, labels, calibrated=True, balance=False, precision=None):
    testable, groups = torch.ones_like(labels[0]), torch.arange(len(labels), device=labels.device)
    fusion = Fusion(hierarchy).to(labels.device)
    evidence = Evidence(members, None, labels, groups, testable if calibrated else None)
    fusion.fit(evidence, learnt_weights(members, labels, testable), balance, precision)
    return fusion


def overconfident(seed, rows=3000):
    """Three groups of four leaves, of which the last are rare, and scores that overstate their chances."""
    hierarchy = Hierarchy.from_paths([f"{group}/{group}{leaf}" for group in "abc" for leaf in range(4)])
    chances, leaves = torch.zeros(rows, 15), list(hierarchy.leaves)
    chances[:, leaves] = random(rows, 12, seed=seed) ** torch.tensor([3, 6, 20, 60] * 3) * 0.9
    labels = hierarchy.encode(random(rows, 15, seed=seed + 1) < chances)
    for parent, child in hierarchy.edges:
        chances[:, parent] += (1 - chances[:, parent]) * chances[:, child]
    return hierarchy, chances.sqrt()[None], labels


def test_scores_are_right_as_often_as_they_say(device):
    hierarchy, members, labels = overconfident(0)
    fusion = fitted(hierarchy, members.to(device), labels.to(device))
    _, members, labels = overconfident(10)
    scores = fusion(members.to(device)).cpu()
    for tenth in range(2, 9):
        inside = (scores * 10).floor() == tenth
        assert abs(labels[inside].float().mean() - scores[inside].mean()) < 0.05
    given = scores >= fusion.thresholds.cpu()
    alone = given & ~fusion.tags.cpu() & ~hierarchy.encode(given & fusion.tags.cpu())
    assert labels[alone].float().mean() > 0.5


def test_one_large_group_does_not_decide_what_a_score_means():
    members = torch.eye(2)[torch.arange(800) % 2][None] * 0.8 + 0.1
    labels, groups = members[0] > 0.5, torch.arange(800).clamp(max=400)
    labels[400:] = ~labels[400:]
    evidence = Evidence(members, None, labels, groups, torch.ones(2, dtype=torch.bool))
    assert Fusion(Hierarchy.flat(["a", "b"])).fit(evidence, torch.ones(1, 2), False, None)[0, 0] > 0.9


@pytest.mark.parametrize("wanted", [0.6, 0.8])
def test_thresholds_reach_a_wanted_precision(wanted):
    fusion = fitted(*overconfident(0), precision=wanted)
    _, members, labels = overconfident(10)
    given = (fusion(members) >= fusion.thresholds) & fusion.tags
    assert labels[given].float().mean() == pytest.approx(wanted, abs=0.03)


def test_merits_favour_a_rare_tag_but_not_over_a_likely_one():
    hierarchy, members, labels = overconfident(0)
    common, rare = hierarchy.index("a0"), hierarchy.index("a3")
    scores = torch.zeros(2, 15)
    scores[:, common], scores[:, rare] = torch.tensor([0.45, 0.6]), 0.4
    assert fitted(hierarchy, members, labels).merits(scores).argmax(1).tolist() == [rare, common]


def kept_shares(usual, spread, remoteness, tags_per_photo=1):
    """What is left of a sure score at each `remoteness`, where held-out photos lie evenly about `usual`."""
    labels = (torch.arange(600)[:, None] + torch.arange(6)) % 6 < tags_per_photo
    members = 0.9 * labels[None] + 0.1 * random(600, 6)
    held_out = torch.stack([torch.zeros(600), usual + spread * 12**0.5 * (random(600, seed=1) - 0.5)], 1)
    fusion = Fusion(Hierarchy.flat(list("abcdef")))
    evidence = Evidence(members, held_out, labels, torch.arange(600), torch.ones(6, dtype=torch.bool))
    fusion.fit(evidence, torch.ones(1, 6), False, None)
    distances = torch.tensor([[0, each] for each in remoteness])
    return fusion(members[:, [0] * len(remoteness)], distances)[:, 0].tolist()


def test_scores_fall_smoothly_as_a_photo_lies_further_from_the_training_photos():
    usual, edge, beyond, far = kept_shares(1.1, 0.12, [1.1, 1.25, 1.35, 1.5])
    assert usual > 0.95 and 0.9 > edge > 0.6 and 0.5 > beyond > 0.2 and 0.2 > far > 0.1


def test_the_least_easy_of_easy_photos_is_not_strange():
    assert kept_shares(0.5, 0.01, [0.7])[0] > 0.9


def test_general_tags_fall_later():
    assert kept_shares(1.1, 0.12, [1.35], tags_per_photo=3)[0] > kept_shares(1.1, 0.12, [1.35])[0] + 0.15


def test_a_new_pairing_of_known_looks_is_less_remote_than_a_new_look():
    looks, kinds = torch.eye(5), torch.arange(40) % 4
    kernel = KernelMember()
    kernel.fit([looks[kinds]] * 2, looks[kinds, :4].bool(), torch.arange(40), 40)
    paired, new = kernel([looks[[0, 0]], looks[[1, 4]]]).distances
    assert paired[0] == pytest.approx(new[0]) and paired[1] < new[1] - 0.5


def test_each_concept_leans_on_the_member_that_knows_it(device):
    labels = random(3000, 2) < 0.4
    members = random(2, 3000, 2, seed=1)
    members[0, :, 0], members[1, :, 1] = labels.T
    weights = fitted(Hierarchy.flat(["a", "b"]), members.to(device), labels.to(device)).weights
    assert weights[0, 0] > 4 * weights[1, 0] and weights[1, 1] > 4 * weights[0, 1]


def test_only_a_member_that_adds_something_earns_weight():
    labels = random(500, 3) < 0.4
    first, second = ((labels + 2 * random(500, 3, seed=seed) - 1.4) / 2 for seed in (1, 2))
    assert earns_weight(second, [first], labels)
    assert not earns_weight(first / 2, [first], labels)
    assert not earns_weight(
        1e-3 * (labels.float() - 0.4), [first], labels
    )  # as a forest of stumps, out of bag


def test_the_kernel_leaves_out_noise():
    useful, noise = random(400, 4) - 0.5, random(400, 4, seed=1) - 0.5
    shares = set_shares([useful[:, :2], noise, useful[:, 2:]], useful > 0, torch.arange(400))
    assert shares.tolist() == pytest.approx([0.5, 0, 0.5], abs=0.06) and shares[1] == 0


def test_balancing_names_rare_labels_and_keeps_each_ranking():
    frequencies = torch.tensor([0.6] * 5 + [0.01] * 5)
    labels = random(2000, 10) < frequencies
    members = (frequencies + 0.1 * labels + 0.02 * random(2000, 10, seed=1))[None]
    hierarchy = Hierarchy.flat(list("abcdefghij"))
    plain, balanced = (fitted(hierarchy, members, labels, False, on)(members) for on in (False, True))
    recalls = [metrics.scores_at_k(labels, scores).recall for scores in (plain, balanced)]
    assert recalls[0] == 0.5 and recalls[1] > 0.95
    assert metrics.auc(labels, balanced) == metrics.auc(labels, plain) == 1


@pytest.mark.parametrize("balance", [False, True])
def test_labels_that_nearly_every_photo_has_are_given(balance):
    frequencies = torch.tensor([1.0, 0.95, 0.3, 0.3, 0.3, 0.3])
    labels = random(2000, 6) < frequencies
    members = frequencies + 0.02 * (random(2000, 6, seed=1) - 0.5)
    members[:, 2:] = 0.1 + 0.7 * labels[:, 2:]
    fusion = fitted(Hierarchy.flat(list("abcdef")), members[None], labels, balance=balance)
    given = fusion(members[None]) >= fusion.thresholds
    assert given[:, :2].all() and torch.equal(given[:, 2:], labels[:, 2:])


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("balance", [False, True])
def test_no_child_outscores_a_parent_in_a_graph(calibrated, balance, device):
    edges = [(None, "a"), (None, "b"), ("a", "c"), ("b", "c"), ("c", "d"), ("a", "d"), ("b", "e")]
    hierarchy = Hierarchy.from_edges(edges)
    labels, members = hierarchy.encode(random(200, 5) < 0.2).to(device), random(3, 200, 5, seed=1).to(device)
    members[0, :50] = torch.nan
    scores = fitted(hierarchy, members, labels, calibrated, balance)(members)
    assert all((scores[:, child] <= scores[:, parent]).all() for parent, child in hierarchy.edges)


def test_projection_finds_the_principal_components(device):
    from sklearn.decomposition import PCA

    rows = (random(300, 60) - 0.5) * 0.8 ** torch.arange(60)
    ours = Projection(3, 0).to(device).fit(rows.to(device, copy=True)).axes.cpu()
    overlaps = (ours.T * torch.from_numpy(PCA(3).fit(rows.numpy()).components_)).sum(1)
    assert overlaps.abs().min() > 0.999
