import json
import math

import networkx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from hmlc import Hierarchy, LabelRules, metrics, read_arff
from hmlc.decisions import choose_thresholds, decide
from hmlc.decisions.ranking import rank_on_device, rank_on_host
from hmlc.metrics.evaluation import evaluate

seeds = st.integers(0, 10**6)


def sample(seed, levels=None):
    """Truth with both outcomes in every column, and scores with few or many ties."""
    random = np.random.default_rng(seed)
    truth = random.random((random.integers(2, 40), random.integers(2, 6))) < random.random()
    truth[0], truth[1] = True, False
    levels = levels or random.choice([1, 3, 10, 10**6])
    return truth, np.round((random.random(truth.shape) + 0.3 * truth) * levels) / levels - 0.5


def walked_auprc(truth, scores):
    """Davis and Goadrich's curve, one point at a time."""
    points, last_true, last_false = [], 0, 0
    for threshold in sorted(set(scores), reverse=True):
        true, false = truth[scores >= threshold].sum(), (~truth)[scores >= threshold].sum()
        if not points:
            points.append((0, true / (true + false)))
        else:
            for between in range(last_true + 1, true):
                spread = last_false + (false - last_false) * (between - last_true) / (true - last_true)
                points.append((between, between / (between + spread)))
        points.append((true, true / (true + false)))
        last_true, last_false = true, false
    recall, precision = np.array(points).T
    return np.trapezoid(precision, recall / truth.sum())


@settings(max_examples=30)
@given(seeds)
def test_ranking_figures_agree_with_scikit_learn(device, seed):
    truth, scores = sample(seed)
    ours = torch.tensor(scores, device=device)
    for average in "micro", "macro", "weighted":
        expected = sk.average_precision_score(truth, scores, average=average)
        assert metrics.average_precision(truth, ours, average) == pytest.approx(expected)
        assert metrics.auc(truth, ours, average) == pytest.approx(
            sk.roc_auc_score(truth, scores, average=average)
        )
    for column, rate in enumerate(metrics.eer(truth, ours, None).tolist()):
        false, true, _ = sk.roc_curve(truth[:, column], scores[:, column])
        assert rate == pytest.approx(np.interp(1, false + true, false))
    assert np.array_equal(ours.cpu(), scores)


@given(seeds)
def test_auprc_follows_the_interpolated_curve(device, seed):
    truth, scores = sample(seed)
    each = [walked_auprc(*pair) for pair in zip(truth.T, scores.T, strict=True)]
    pooled = walked_auprc(truth.ravel(), scores.ravel())
    truth = np.pad(truth, ((0, 0), (1, 0)))  # a label with no positive row changes nothing
    scores = torch.tensor(np.pad(scores, ((0, 0), (1, 0)), constant_values=9), device=device)
    assert metrics.pooled_auprc(scipy.sparse.csr_array(truth), scores) == pytest.approx(pooled)
    assert metrics.mean_auprc(truth, scores) == pytest.approx(np.mean(each))
    assert metrics.weighted_auprc(truth, scores) == pytest.approx(np.average(each, weights=truth.sum(0)[1:]))


@pytest.mark.parametrize(("name", "clus"), [("cellcycle_FUN", 0.156257), ("cellcycle_GO", 0.435147)])
def test_the_constant_predictor_scores_as_in_clus(shared_data, name, clus):
    train = read_arff([shared_data / f"hmc/{name}.{split}.arff" for split in ("train", "valid")])
    test = read_arff(shared_data / f"hmc/{name}.test.arff", like=train)
    assert metrics.pooled_auprc(test.Y, train.Y.float().mean(0).expand(test.Y.shape)) == pytest.approx(
        clus, abs=1e-4
    )


def test_undefined_figures_are_nan():
    truth, scores = [[1, 0, 1], [1, 0, 0]], [[0.2, 0.1, 0.9], [0.3, 0.4, 0.1]]
    assert metrics.auc(truth, scores, None).isnan().tolist() == [True, True, False]
    assert metrics.eer(truth, scores, None).isnan().tolist() == [True, True, False]
    assert (metrics.auc(truth, scores), metrics.eer(truth, scores)) == (1, 0)
    for rows in 0, 2:
        for figure in metrics.pooled_auprc, metrics.mean_auprc, metrics.average_precision, metrics.auc:
            assert math.isnan(figure(np.zeros((rows, 3)), np.zeros((rows, 3))))


@pytest.mark.parametrize(
    ("truth", "scores", "message"),
    [
        ([[0.3, 0.9]], [[0, 1]], "truth comes first"),
        ([[0, 1]], [[0.3, math.nan]], "NaN"),
        ([[0, 1]], [[0.3, 0.2, 0.1]], "shape"),
    ],
)
def test_bad_input(truth, scores, message):
    with pytest.raises(ValueError, match=message):
        metrics.average_precision(truth, scores)


def test_set_figures(device):
    h = Hierarchy.from_paths(["a/b", "a/c", "d"])
    truth, predicted = [[0, 1, 0, 0], [0, 0, 0, 1]], torch.tensor([[0, 0, 1, 1], [0, 0, 0, 1]], device=device)
    assert metrics.hierarchical_scores(truth, predicted, h) == pytest.approx((2 / 4, 2 / 3, 4 / 7))
    scores = torch.tensor([[0.0, 0.9, 0.1, 0.0], [0.0, 0.8, 0.0, 0.7]], device=device)
    assert metrics.scores_at_k(truth, scores, 1) == pytest.approx((1 / 4, 1 / 2, 1 / 3))


@given(seeds)
def test_ontology_score_agrees_with_all_shortest_paths(seed):
    random = np.random.default_rng(seed)
    edges = [
        (f"n{p}" if p >= 0 else "root", f"n{c}")
        for c in range(9)
        for p in random.integers(-1, c, 1 + seed % 2)
    ]
    h, graph = Hierarchy.from_edges(edges), networkx.Graph()
    depths = dict(zip(h.names, h.depths, strict=True)) | {"root": 0}
    graph.add_weighted_edges_from((parent, child, 0.5 ** depths[parent]) for parent, child in edges)
    costs = networkx.floyd_warshall_numpy(graph, [*h.names, "root"])[:-1, :-1]
    costs /= costs.max()
    truth, predicted = random.random((2, 6, 9)) < 0.2
    agreement, expected = random.random(9), []
    for true, given_ in zip(truth, predicted, strict=True):
        paid = costs[:, true].min(1, initial=1) * given_ + costs[:, given_].min(1, initial=1) * true
        expected.append((1 - paid @ agreement / max((true | given_).sum(), 1)) ** 2)
    assert metrics.ontology_score(truth, predicted, h, agreement=agreement, alpha=2) == pytest.approx(
        np.mean(expected)
    )


def test_labels_that_break_a_rule_cost_one():
    h = Hierarchy.from_paths(["place/in", "place/out"])
    rules = LabelRules(exclusive=[["in", "out"]])
    assert metrics.ontology_score([[1, 1, 0]], [[1, 1, 1]], h) == pytest.approx(1 - 0.5 / 3)
    assert metrics.ontology_score([[1, 1, 0]], [[1, 1, 1]], h, rules=rules) == pytest.approx(1 - 2 / 3)


def test_evaluation_leaves_out_the_go_roots(device):
    h = Hierarchy.from_edges([("root", "GO0003674"), ("GO0003674", "x"), ("GO0003674", "y")])
    truth = h.encode([["x"], ["x"], ["x", "y"]])
    scores = torch.tensor([[1, 0.9, 0.8], [1, 0.7, 0.1], [1, 0.6, 0.2]], device=device)
    result = json.loads(json.dumps(evaluate(truth, scores, h, scores > 0.5), allow_nan=False))
    assert result["micro_ap"] == pytest.approx(
        sk.average_precision_score(truth[:, 1:], scores[:, 1:].cpu(), average="micro")
    )
    assert [(c["label"], c["positives"], c["auc"]) for c in result["concepts"]] == [
        ("x", 3, None),
        ("y", 1, 0.5),
    ]
    assert (result["labels"], result["hierarchical_recall"]) == (2, 0.75)


def test_scores_at_k_refuses_nan_and_takes_sets():
    truth = torch.eye(3, dtype=torch.bool)
    assert metrics.scores_at_k(truth, truth, 1) == (1, 1, 1)
    with pytest.raises(ValueError, match="NaN"):
        metrics.scores_at_k(truth, truth / 0, 1)


@settings(max_examples=30)
@given(seeds)
def test_the_host_ranks_as_a_device_does(seed):
    truth, scores = map(torch.tensor, sample(seed))
    truth[:, 1], scores[-1, 0], scores[0, -1] = False, math.inf, -math.inf
    for pair in (truth, scores.float()), (truth.view(-1, 1), scores.view(-1, 1)):
        torch.testing.assert_close(rank_on_host(*pair), rank_on_device(*pair), rtol=0, atol=0)


def walked_cafa(truth, scores, bits):
    """Fmax and Smin, a threshold and a row at a time."""
    rows = [(set(np.flatnonzero(true)), row) for true, row in zip(truth, scores, strict=True) if true.any()]
    f1, distances = [0], []
    for threshold in np.arange(1, 101) / 100:
        pairs = [(true, set(np.flatnonzero(row >= threshold))) for true, row in rows]
        if any(true & given for true, given in pairs):
            precision = np.mean([len(true & given) / len(given) for true, given in pairs if given])
            recall = np.mean([len(true & given) / len(true) for true, given in pairs])
            f1.append(2 * precision * recall / (precision + recall))
        lost = [(bits[list(true - given)].sum(), bits[list(given - true)].sum()) for true, given in pairs]
        distances.append(np.hypot(*np.mean(lost, 0)))
    return max(f1), min(distances)


def test_fmax_and_smin_by_namespace(device):
    edges = {"GO:0003674": ["a", "b"], "a": ["c"], "b": ["c"], "GO:0008150": ["d", "e"]}
    h, random = Hierarchy.from_edges(edges), np.random.default_rng(0)
    truth = h.encode(random.random((30, 7)) < 0.25).numpy()
    scores = np.round(0.7 * random.random(truth.shape) + 0.3 * truth, 2)
    raised = (scores[:, :, None] * h.encode(np.eye(7)).numpy()).max(1)
    bits = metrics.information_accretion(truth, h).numpy()
    a, b, c = (truth[:, h.index(name)] for name in "abc")
    assert bits[h.index("c")] == pytest.approx(-np.log2((c.sum() + 1) / ((a & b).sum() + 1)))
    ours = truth, torch.tensor(scores, dtype=torch.float32, device=device), h
    for namespace, names in ("GO:0003674", "abc"), ("GO:0008150", "de"), (None, "abcde"):
        found = metrics.fmax(*ours, namespace=namespace), metrics.smin(*ours, namespace=namespace)
        columns = list(map(h.index, names))
        assert found == pytest.approx(walked_cafa(truth[:, columns], raised[:, columns], bits[columns]))
    assert evaluate(*ours, truth)["fmax_bp"] == metrics.fmax(*ours, namespace="GO:0008150")
    assert metrics.smin(*ours, 2 * bits) == pytest.approx(2 * metrics.smin(*ours))
    assert metrics.fmax(truth, 0 * scores) == 0 and math.isnan(metrics.fmax(truth & False, scores))
    with pytest.raises(ValueError, match="from 0 to 1"):
        metrics.fmax(truth, scores - 1)


def test_rows_are_paired_by_index_even_if_one_only_counts():
    truth = pd.DataFrame(np.eye(4)[:, :2], columns=["a", "b"])
    with pytest.warns(UserWarning, match="paired by index"):
        assert metrics.auc(truth.iloc[::-1], truth) == 1
    for index, other in (list("ppqr"), list("rqpp")), (list("pqrs"), list("qrst")):
        with pytest.raises(ValueError, match="row 0 of the truth is 'p'"):
            metrics.auc(truth.set_axis(index), truth.set_axis(other))


def test_frames_are_matched_by_name():
    h, random = Hierarchy.from_paths(["a/b", "c"]), np.random.default_rng(0)
    truth, scores = h.encode(random.random((30, 3)) < 0.4).numpy(), random.random((30, 3))
    true, scored = (pd.DataFrame(side, range(5, 35), ["a", "b", "c"]) for side in (truth, scores))
    shuffled = true[["c", "a", "b"]].iloc[::-1]
    for figure in metrics.pooled_auprc, metrics.mean_auprc, metrics.auc, metrics.scores_at_k:
        assert figure(shuffled, scored) == figure(truth, scores)
    assert torch.equal(metrics.eer(shuffled, scored, None), metrics.eer(truth, scores, None))
    assert torch.equal(choose_thresholds(shuffled, scored, True), choose_thresholds(truth, scores, True))
    for names in None, ["p0", "p1", "p2"], ["a", "a/b", "other"]:
        renamed = pd.DataFrame(scores, columns=names)
        assert metrics.auc(true, renamed) == metrics.auc(truth, scores)
        assert torch.equal(decide(renamed, h), decide(scores, h))
    twice = pd.Series(["b, c", "c, b", "c"]).str.get_dummies(",")
    assert torch.equal(h.encode(twice), h.encode(["b@c", "b@c", "c"]))
    scored = scored[["b", "c", "a"]]
    for figure in metrics.hierarchical_scores, metrics.ontology_score:
        assert (
            figure(shuffled, scored > 0.5, h)
            == figure(truth, scored > 0.5, h)
            == figure(truth, scores > 0.5, h)
        )
    agreed = metrics.ontology_score(truth, scores > 0.5, h, agreement=pd.Series({"c": 0, "a": 1, "b": 0.5}))
    assert agreed == metrics.ontology_score(truth, scores > 0.5, h, agreement=[1, 0.5, 0])
    assert torch.equal(decide(scored, h), decide(scores, h))
    for call, message in (
        (lambda: metrics.auc(true, scored.rename(columns={"c": "d"})), "'a' where the prediction has 'b'"),
        (lambda: decide(scored[["a", "c"]], h), "no column for the label 'a/b'"),
        (lambda: decide(scored.assign(**{"a/b": 0}), h), "4 columns for 3 labels"),
        (lambda: decide(scored, h, [0.1, 0.2, 0.3]), "unclear which label"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
