"""The forest among scikit-learn's tools, where they hand over something other than what they were given."""

import numpy as np
import pandas as pd
import pytest
from forest_cases import TREE, problem
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV

from hmlc import Hierarchy
from hmlc.estimators import HMLCForestClassifier, scorer

X, Y = (part.numpy() for part in problem(120))
WEIGHTS = np.linspace(0.1, 2, len(X))


@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize("scoring", [None, {"score": scorer()}])
def test_a_search_with_weights_scores_every_candidate(scoring):
    search = GridSearchCV(HMLCForestClassifier(TREE, 4), {"max_depth": [1, 3]}, scoring=scoring, refit=False)
    assert (search.fit(X, Y, sample_weight=WEIGHTS).cv_results_["mean_test_score"] > 0).all()


def test_the_weighted_score_is_micro_average_precision():
    model = HMLCForestClassifier(TREE, 4).fit(X, Y)
    expected = average_precision_score(Y, model.predict_proba(X), average="micro", sample_weight=WEIGHTS)
    assert model.score(X, Y, WEIGHTS) == pytest.approx(expected)


def test_values_of_a_nominal_column_are_not_read_as_its_codes():
    frame = pd.DataFrame({"month": pd.Categorical(np.arange(24) % 12 + 1)})
    model = HMLCForestClassifier(n_estimators=2).fit(frame, np.arange(24) % 2)
    with pytest.raises(TypeError, match="must be a DataFrame"):
        model.predict(frame.to_numpy())


@pytest.mark.parametrize(("hierarchy", "classes"), [(None, ["a", "a "]), (TREE, ["d", "/d"])])
def test_two_spellings_of_one_class_are_refused(hierarchy, classes):
    with pytest.raises(ValueError, match="are one label"):
        HMLCForestClassifier(hierarchy, 2).fit(X[:2], classes)


LINE = np.arange(12.0)[:, None] // 3
LEVELS = np.repeat([["a", "x", "1"], ["a", "y", ""], ["b", "x", "1"], ["b", "", ""]], 3, axis=0)


def exact(hierarchy=None, **options):
    return HMLCForestClassifier(hierarchy, 1, bootstrap=False, **options)


@pytest.mark.parametrize("hierarchy", [None, Hierarchy.from_levels(LEVELS)])
def test_levels_go_in_and_come_out(hierarchy):
    ragged = [list(filter(None, row)) for row in LEVELS.tolist()]
    for y in LEVELS, LEVELS.tolist(), ragged, pd.DataFrame(LEVELS).replace("", None):
        model = exact(hierarchy).fit(LINE, y)
        assert np.array_equal(model.predict(LINE), LEVELS) and model.score(LINE[::-1], y) == 0
        assert model.classes_.tolist() == ["a/x/1", "a/y", "b", "b/x/1"]
        assert model.score(LINE, y) == scorer("hierarchical_f1")(model, LINE, y) == 1


def test_levels_may_be_numbers():
    y = np.repeat([[1, 1], [1, 2], [2, 1], [2, 2]], 3, axis=0)
    assert np.array_equal(exact().fit(LINE, y).predict(LINE), y)


def test_rows_of_several_paths_go_in_and_come_out():
    y = [[["a", "x"], ["b", "x"]], [["a", "y"], ["", ""]]]
    assert exact().fit([[0], [1]], y).predict([[0], [1]]).tolist() == y
    for cells in ["a/x@b/x", "a/y"], [["a/x", "b/x"], ["a/y"]]:
        model = exact().fit([[0], [1]], cells)
        assert model.forest_.hierarchy.decode(model.predict([[0]]), most_specific=True) == [["a/x", "b/x"]]


def test_lists_of_tags_stay_sets():
    assert exact().fit([[0], [1]], [["a", "b"], ["b"]]).predict([[1]]).tolist() == [[0, 1]]
    assert exact(levels=False).fit([[0], [1]], [["a", "b"], ["a"]]).predict([[1]]).tolist() == [[1, 0]]


def test_a_class_that_training_lacked_counts_as_missed():
    for y, other in (["p", "q"], ["p", "r"]), ([["a", "p"], ["b", "q"]], [["a", "p"], ["c", "r"]]):
        model = exact().fit([[0], [1]], y)
        assert scorer("hierarchical_recall")(model, [[0], [1]], other) == 0.5
        assert scorer("mean_auc")(model, [[0], [1]], other) == 0.75


def test_pandas_rows_are_paired_by_name():
    frame, y = (
        pd.DataFrame({"x": LINE[:, 0]}, list("abcdefghijkl")),
        pd.Series(LEVELS[:, 0], list("abcdefghijkl")),
    )
    model = exact().fit(frame, y[::-1])
    assert model.score(frame, y) == model.score(frame, y[::-1]) == 1


def test_a_failed_fit_leaves_the_earlier_one():
    model = exact().fit(LINE, LEVELS)
    with pytest.raises(ValueError, match="rows"):
        model.fit(X, Y[:5])
    assert np.array_equal(model.predict(LINE), LEVELS)
