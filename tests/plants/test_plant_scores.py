import pytest
import torch

from pcanet_torch import PlantIdentifier
from pcanet_torch.plants import Photo
from pcanet_torch.plants.evaluation import Evaluation, inverse_ranks
from pcanet_torch.plants.fusion import borda_votes, fuse
from pcanet_torch.plants.organ import fit_sharpness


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


def test_calibration_recovers_the_scale_and_stays_short_of_certainty():
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(5000, 6, generator=generator)
    truth = (3 * values).softmax(1).multinomial(1, generator=generator)[:, 0]
    assert fit_sharpness(values, truth) == pytest.approx(3, rel=0.07)
    perfect = torch.tensor([[1.0, -1.0]]).expand(8, -1)
    sharpness = fit_sharpness(perfect, torch.zeros(8, dtype=torch.int64))
    assert (sharpness * perfect).softmax(1)[0, 0] == pytest.approx(0.9, abs=1e-3)
