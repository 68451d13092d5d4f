"""The forest among scikit-learn's tools, where they hand over something other than what they were given."""

import numpy as np
import pandas as pd
import pytest
from forest_cases import TREE, problem
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV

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
