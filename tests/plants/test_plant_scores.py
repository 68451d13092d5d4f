import pytest
import torch

from pcanet_torch import PlantIdentifier
from pcanet_torch.plants import Photo
from pcanet_torch.plants.blend import fit_blend
from pcanet_torch.plants.classifiers import Examples, candidates
from pcanet_torch.plants.decisions import decide
from pcanet_torch.plants.evaluation import Evaluation, inverse_ranks
from pcanet_torch.plants.folds import assign_folds
from pcanet_torch.plants.fusion import borda_votes, fuse


def test_borda_votes_fall_with_rank_and_reach_the_genus():
    votes = borda_votes(torch.tensor([[0.1, 0.6, 0.3, 0.0]]), torch.tensor([0, 0, 1, 1]), length=2, share=0.2)
    torch.testing.assert_close(votes, torch.tensor([[0.2, 1.0, 0.5, 0.1]]))


def test_the_mean_follows_a_sure_photo_and_borda_the_majority():
    scores = torch.tensor([[0.99, 0.01], [0.45, 0.55], [0.2, 0.8], [0.45, 0.55], [0.6, 0.4]])
    plants, genera = torch.tensor([0, 0, 1, 0, 1]), torch.arange(2)
    assert fuse(scores, plants, genera, "mean").argmax(1).tolist() == [0, 1]
    assert fuse(scores, plants, genera, "borda").argmax(1).tolist() == [1, 1]  # the second is a tie in votes


def test_an_unlisted_species_scores_nothing():
    scores = torch.tensor([[0.2, 0.8, 0.0]]).expand(4, -1)
    assert inverse_ranks(scores, torch.tensor([1, 0, 2, -1])).tolist() == [1, 0.5, 0, 0]


def test_lifeclef_scores_average_over_images_then_observations_then_authors():
    model = PlantIdentifier()
    model.species_ = model.genera_ = ["a", "b", "c"]
    first, second, third = [0.8, 0.15, 0.05], [0.3, 0.6, 0.1], [0.1, 0.3, 0.6]
    rows = [
        ("ann", "1", "Leaf", first),
        ("bob", "3", "Leaf", third),
        ("ann", "1", "Stem", second),
        ("ann", "2", "Leaf", second),
    ]
    photos = [Photo("", "a", organ=organ, observation=plant, author=who) for who, plant, organ, _ in rows]
    scores = torch.tensor([row[3] for row in rows])
    summary = Evaluation(model, photos, scores, torch.zeros(4, dtype=torch.int64)).summary(top=2)
    assert (summary["top1"], summary["top2"], summary["observations"]) == (0.25, 0.75, 3)
    assert summary["image_score"] == pytest.approx(((0.75 + 0.5) / 2 + 1 / 3) / 2)
    assert summary["observation_score_mean"] == pytest.approx(((1 + 0.5) / 2 + 1 / 3) / 2)
    assert summary["organs"]["Leaf"]["image_score"] == pytest.approx(((1 + 0.5) / 2 + 1 / 3) / 2)
    assert summary["organs"]["Stem"]["observation_score_borda"] == 0.5


def test_the_blend_recovers_the_weights_and_drops_a_useless_member():
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(3, 5000, 6, generator=generator)
    truth = (3 * values[0] + values[2]).softmax(1).multinomial(1, generator=generator)[:, 0]
    assert fit_blend(values, truth, torch.ones(5000))[0].tolist() == pytest.approx([3, 0, 1], rel=0.08)


def test_a_few_right_answers_do_not_make_a_model_certain():
    perfect = torch.tensor([[1.0, -1.0]]).expand(1, 8, -1)
    [weight], _ = fit_blend(perfect, torch.zeros(8, dtype=torch.int64), torch.ones(8))
    assert (weight * perfect).softmax(2)[0, 0, 0] == pytest.approx(0.9, abs=0.01)


def test_discriminants_agree_with_scikit_learn_and_hold_folds_out():
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    generator, truth = torch.Generator().manual_seed(0), torch.arange(600) % 3
    vectors = torch.randn(600, 8, generator=generator) @ (torch.eye(8) + 0.3) + torch.eye(8)[truth] + 5
    folds = torch.arange(600) // 300
    every = folds >= 0
    member, held_out = next(candidates(vectors, Examples(truth, torch.ones(600), folds, every, 3), every))
    for values, rows, fitted in (
        (member(vectors, every), slice(None), slice(None)),
        (held_out, slice(300), slice(300, None)),
    ):
        theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1).fit(vectors[fitted], truth[fitted])
        assert (values[rows].argmax(1).numpy() == theirs.predict(vectors[rows])).mean() > 0.99


def test_a_species_seen_only_as_lifted_leaves_is_named_in_the_field():
    """Field photos lie three steps further along the very axis that tells species 0 from species 1."""
    truth, found = torch.arange(20).repeat(20), torch.arange(400) < 200
    vectors = torch.eye(20)[truth] + 0.05 * torch.randn(400, 20, generator=torch.Generator().manual_seed(0))
    vectors[~found, 1] += 3
    examples = Examples(truth, torch.ones(400), torch.full((400,), -1), found, 20)
    seen = found | (truth != 0)
    member, _ = next(candidates(vectors[seen], examples.take(seen), torch.zeros(390, dtype=torch.bool)))
    assert member(vectors[~seen], found[~seen]).argmax(1).tolist() == [0] * 10


def test_with_two_plants_of_each_species_every_fold_takes_one_of_each():
    folds = assign_folds([n // 2 for n in range(20)], range(20), 5, seed=0)
    assert all(sorted(folds[n : n + 2]) == [0, 1] for n in range(0, 20, 2))


def test_a_decision_is_as_exact_as_the_confidence_allows():
    levels = {
        "species": ["Salix alba", "Salix caprea", "Populus nigra", "Acer mono", "Ilex"],
        "genus": ["Salix", "salix", "Populus", "Acer", "Ilex"],
        "family": ["Salicaceae"] * 3 + ["", ""],
    }
    scores = torch.tensor(
        [
            [0.9, 0.1, 0, 0, 0],
            [0.5, 0.4, 0.1, 0, 0],
            [0.3, 0.3, 0.3, 0, 0],
            [0, 0, 0, 0.5, 0.5],
            [0.3, 0, 0, 0, 0],
        ]
    )
    decisions = decide(scores, levels, 0.8)
    assert [(level, name.title()) for level, name, _ in decisions] == [
        ("species", "Salix Alba"),
        ("genus", "Salix"),
        ("family", "Salicaceae"),
        ("unknown", ""),
        ("unknown", ""),
    ]
    assert [decision.score for decision in decisions] == pytest.approx([0.9, 0.9, 0.9, 0.5, 0.3])
    with pytest.raises(ValueError, match="confidence must be"):
        decide(scores, levels, 80)
