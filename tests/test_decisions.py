import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve

from hmlc import Hierarchy, LabelRules
from hmlc.decisions import (
    cap_by_parents,
    cap_sums_by_parents,
    choose_thresholds,
    decide,
    single_path,
    top_labels,
)

PLACES = Hierarchy.from_paths(["place/in/kitchen", "place/out/beach", "place/nowhere", "person", "portrait"])
RULES = LabelRules([["in", "out"]], none_of={"nowhere": ["in", "out"]}, requires={"portrait": ["person"]})
seeds = st.integers(0, 10**6)


@settings(max_examples=30)
@given(seeds)
def test_scores_and_sets_obey_a_graph(backend, seed):
    random = np.random.default_rng(seed)
    h = Hierarchy.from_edges((f"n{p}", f"n{c}") for c in range(1, 10) for p in random.integers(0, c, 2))
    implies = h.encode([[name] for name in h.names]).numpy()
    scores, thresholds = random.random((7, 10), np.float32), random.random(10, np.float32)
    tensor = torch.tensor(scores, device=backend)
    assert np.array_equal(decide(tensor, h, thresholds).cpu(), (scores >= thresholds) @ implies)
    scores[0, 3] = tensor[0, 3] = torch.nan
    np.testing.assert_array_equal(
        cap_by_parents(tensor, h).cpu(), np.where(implies, scores[:, None], 1).min(2)
    )


@settings(max_examples=30)
@given(seeds, st.sampled_from([1, 3, 9]), st.sampled_from([1, 8, 70]))
def test_ties_go_to_the_earlier_label(backend, seed, k, width):
    random = np.random.default_rng(seed)
    levels = [np.nan, -np.inf, -1, -0.0, 0.0, *random.normal(size=random.integers(40))]
    scores = random.choice(levels, (9, width)).astype(np.float32)
    expected = np.argsort(-np.nan_to_num(scores, nan=9), kind="stable")[:, :k]
    values, columns = top_labels(torch.tensor(scores, device=backend), k)
    assert columns.tolist() == expected.tolist()
    np.testing.assert_array_equal(values.cpu(), np.take_along_axis(scores, expected, 1))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace.*")
def test_a_trace_follows_new_scores():
    h = Hierarchy.from_paths(["a/b/c", "d"])
    first, second = torch.rand(2, 9, 4, generator=torch.Generator().manual_seed(0))
    for step in lambda s: cap_by_parents(s, h), lambda s: top_labels(s, 2)[1], lambda s: decide(s, h):
        assert torch.equal(torch.jit.trace(step, first, check_trace=False)(second), step(second))
    assert torch.equal(torch.vmap(lambda s: cap_by_parents(s, h))(first[None])[0], cap_by_parents(first, h))


def test_top_labels_among_some():
    among = torch.tensor([False, True, True, True])
    assert top_labels(torch.tensor([[0.9, 0.2, 0.1, 0.5]]), 2, among)[1].tolist() == [[3, 1]]


@settings(max_examples=30)
@given(seeds)
def test_thresholds_reach_the_best_f1(device, seed):
    def check(truth, scores, threshold):
        precision, recall, _ = precision_recall_curve(truth, scores)
        best = (2 * precision * recall / (precision + recall).clip(1e-9)).max()
        chosen = scores >= threshold
        assert 2 * (chosen & truth).sum() / (chosen.sum() + truth.sum()) == pytest.approx(best)

    random = np.random.default_rng(seed)
    truth = random.random((40, 3)) < [0.5, 0.5, 0]
    truth[:6] = [True, True, False]
    scores = np.round(random.random(truth.shape) + 0.4 * truth, 1) + 0.1
    padded = np.vstack([truth, [True] * 3]), torch.tensor(np.vstack([scores, [np.nan] * 3]), device=device)
    common, own = (choose_thresholds(*padded, per_label=each).tolist() for each in (False, True))
    check(truth.ravel(), scores.ravel(), common[0])
    check(truth[:, 0], scores[:, 0], own[0])
    check(truth[:, 1], scores[:, 1], own[1])
    assert own[2] == common[0]


def test_a_score_of_zero_never_passes_a_chosen_threshold():
    assert choose_thresholds(torch.ones(9, 2), torch.zeros(9, 2), per_label=True).tolist() == [0.5, 0.5]


def test_rules_are_settled_after_scoring(device):
    scores = torch.tensor(
        [  # place, in, kitchen, out, beach, nowhere, person, portrait
            [0.9, 0.6, 0.6, 0.7, 0.1, 0.8, 0.1, 0.9],
            [0.2, 0.1, 0.1, 0.1, 0.1, 0.0, 0.6, 0.9],
            [torch.nan] * 8,
        ],
        device=device,
    )
    assert PLACES.decode(decide(scores, PLACES, rules=RULES)) == [
        ["place", "place/out"],
        ["place", "place/nowhere", "person", "portrait"],
        [],
    ]
    assert LabelRules.from_dict(json.loads(json.dumps(RULES.to_dict()))) == RULES


@given(seeds, st.sampled_from([None, 1, 4]))
def test_settled_sets_break_nothing(seed, top):
    scores = torch.tensor(np.random.default_rng(seed).random((20, 8)))
    chosen = decide(scores, PLACES, top=top, rules=RULES)
    assert torch.equal(chosen, PLACES.encode(chosen))
    assert (chosen[:, [1, 3, 5]].sum(1) == 1).all()
    assert (chosen[:, 7] <= chosen[:, 6]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": LabelRules([["kitchen", "place"]])}, "'kitchen' against 'place', which it implies"),
        ({"rules": LabelRules(none_of={"nowhere": ["inn"]})}, "did you mean 'in'"),
        ({"threshold": [0.5, 0.5]}, "8 numbers"),
        ({"top": 0}, "1 or more"),
    ],
)
def test_errors(options, message):
    with pytest.raises(ValueError, match=message):
        decide(torch.zeros(1, 8), PLACES, **options)


def test_decide_takes_arrays_and_whole_numbers():
    flat = Hierarchy.flat(["a", "b"])
    assert decide(torch.tensor([[0, 1]]).numpy(), flat).tolist() == [[False, True]]


def test_faults_in_rules_are_named():
    with pytest.raises(ValueError, match="as text"):
        LabelRules(exclusive=[["a", 1]])
    with pytest.raises(ValueError, match=r"^in the rules: unknown label 'bb'"):
        LabelRules(exclusive=[["a", "bb"]]).check(Hierarchy.flat(["a", "b"]))


def test_an_unknown_rule_is_named():
    with pytest.raises(ValueError, match=r"unknown rule 'exclusives' \(did you mean 'exclusive'"):
        LabelRules.from_dict({"exclusives": [["indoor", "outdoor"]]})


def test_capping_and_ranking_take_arrays_lists_and_frames():
    h, scores = Hierarchy.from_paths(["a/b"]), np.array([[0.25, 0.5]])
    for form in scores, scores.tolist(), pd.DataFrame({"b": [0.5], "a": [0.25]}):
        assert cap_by_parents(form, h).tolist() == [[0.25, 0.25]]
        assert top_labels(form, 1, among=np.ones(2, bool))[0].tolist() == [[0.5]]


@pytest.mark.parametrize(
    ("options", "ends"),
    [
        ({}, [["b/z"], ["a"], []]),
        ({"among": [0, 1, 1, 0, 1]}, [["b/z"], ["a/x"], []]),
        ({"confidence": 0}, [["b/z"], ["a/x"], []]),
        ({"confidence": 0.5}, [["a"], ["a"], []]),
        ({"confidence": 0.8}, [[], ["a"], []]),
    ],
)
def test_one_path_stops_where_it_is_no_longer_sure(device, options, ends):
    h = Hierarchy.from_paths(["a/x", "a/y", "b/z"])
    scores = [[0.6, 0.3, 0.3, 0.4, 0.4], [0.9, 0.3, 0.1, 0.1, 0.1], [torch.nan, 0, 0, 1, 1]]
    chosen = single_path(torch.tensor(scores, device=device), h, **options)
    assert h.decode(chosen, most_specific=True) == ends and torch.equal(chosen.cpu(), h.encode(chosen))


def test_children_add_up_to_no_more_than_their_parent(device):
    scores = torch.rand(50, 8, generator=torch.Generator().manual_seed(0)).to(device)
    shared = cap_sums_by_parents(scores, PLACES)
    assert (shared <= scores).all() and (shared[:, [0, 6, 7]].sum(1) <= 1 + 1e-6).all()
    assert (shared[:, [1, 3, 5]].sum(1) <= shared[:, 0] + 1e-6).all() and (shared[:, 2] <= shared[:, 1]).all()
    torch.testing.assert_close(cap_sums_by_parents(shared, PLACES), shared)


@pytest.mark.parametrize("per_label", [False, True])
def test_a_wanted_precision_holds_on_new_rows(per_label):
    random = np.random.default_rng(0)
    scores = random.random((8000, 3))
    truth = random.random(scores.shape) < scores
    thresholds = choose_thresholds(truth[:4000], scores[:4000], per_label, precision=0.8).numpy()
    assert truth[4000:][scores[4000:] >= thresholds].mean() == pytest.approx(0.8, abs=0.02)
    with pytest.warns(UserWarning, match="no threshold reaches"):
        assert (choose_thresholds(truth, np.ones_like(scores), per_label, precision=0.8).float() > 1).all()
