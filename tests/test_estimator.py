import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamsvm
from streamsvm import StreamSVC, StreamSVR
from tests.support.data import many_classes, synthetic
from tests.support.kernels import curved
from tests.support.regression import measured

# Two checks compare the scores of two fits to seven digits, so the tolerance has to be tight.
EXACT = StreamSVC(loss="squared-hinge", solver="newton", tol=1e-12)
PEER = LinearSVC(tol=1e-10, dual=False)


@parametrize_with_checks([StreamSVC()])
def test_scikit_learns_checks(estimator, check):
    check(EXACT if "sample_weight_equivalence" in check.func.__name__ else estimator)


@parametrize_with_checks([StreamSVR()])
def test_scikit_learns_checks_of_a_regressor(estimator, check):
    check(estimator)


def test_a_regressor_with_a_free_intercept_is_ridge():
    X, y = measured("dense")
    theirs = Ridge(alpha=5).fit(X.toarray(), y)
    for data in ((X, y), (streamsvm.convert((X, y), "data.zarr"),)):
        ours = StreamSVR(0.1, intercept="free").fit(*data)
        assert ours.coef_ == pytest.approx(theirs.coef_)
        assert ours.predict(data[0]) == pytest.approx(theirs.predict(X.toarray()))
    for wrong in (StreamSVR(loss="hinge"), StreamSVC(loss="epsilon-insensitive")):
        with pytest.raises(streamsvm.UsageError, match="epsilon-insensitive"):
            wrong.fit(X, y > 1)


def test_a_grid_search_over_a_pipeline_ends_as_with_linear_svc():
    X, y = many_classes("dense", classes=("b", "a", "10", "9"))
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), it), {f"{name}__C": [1e-3, 0.1]}, cv=2)
        for name, it in (("streamsvc", EXACT), ("linearsvc", PEER))
    )
    ours.fit(X.toarray(), y), theirs.fit(X.toarray(), y)
    for key in ("mean_test_score", "rank_test_score"):
        assert ours.cv_results_[key] == pytest.approx(theirs.cv_results_[key])
    assert ours.predict(X.toarray()).tolist() == theirs.predict(X.toarray()).tolist()


def test_calibration_ends_as_with_linear_svc():
    X, y = synthetic("dense")
    ours, theirs = (CalibratedClassifierCV(it, cv=2).fit(X.toarray(), y) for it in (EXACT, PEER))
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(X), abs=1e-4)


def test_every_kind_of_data_gives_one_model():
    X, y = many_classes("dense")
    store = streamsvm.convert((X, y), "data.zarr")
    frame = pd.DataFrame(X.toarray(), columns=list("abcdefgh"))
    expected = StreamSVC(loss="logistic", tol=1e-12).fit(X, y).predict_proba(X)
    for data, *labels in ((frame, pd.Series(y)), (store,), ("data.zarr",)):
        fitted = StreamSVC(loss="logistic", tol=1e-12).fit(data, *labels)
        assert fitted.predict_proba(data) == pytest.approx(expected, abs=1e-5)
        assert fitted.score(data, y) == np.mean(fitted.classes_[expected.argmax(axis=1)] == y)


def test_the_names_of_columns_and_classes_reach_the_model():
    names = ["Iris-setosa", "high risk", "low, or none"]
    X, y = many_classes("dense", classes=names)
    frame = pd.DataFrame(X.toarray(), columns=list("abcdefgh"))
    costs = pd.DataFrame(1 - np.eye(3), names, names)
    fitted = StreamSVC(multiclass="crammer-singer", cost_matrix=costs, tol=0.05).fit(frame, y)
    frame.iloc[:, ::-1].to_csv("reversed.csv", index=False)
    assert fitted.predict("reversed.csv").tolist() == fitted.predict(frame).tolist()
    assert fitted.result_.model.classes.tolist() == names


def test_a_softmax_has_the_probabilities_of_logistic_regression():
    X, y = many_classes("dense")
    ours = StreamSVC(multiclass="softmax", intercept="none", tol=1e-10).fit(X, y)
    theirs = LogisticRegression(fit_intercept=False, tol=1e-10, max_iter=1000).fit(X, y)
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(X), abs=1e-3)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_an_indicator_matrix_ends_as_with_one_classifier_for_each_label(form):
    X, y = many_classes("dense")
    Y = np.column_stack([y < 6, np.zeros(len(y)), y % 5 == 3]).astype(int)  # No row has label 1.
    ours = StreamSVC(tol=1e-10, class_weight={1: 2}).fit(X, form(Y))
    theirs = OneVsRestClassifier(PEER).fit(X.toarray(), Y[:, ::2])
    assert ours.decision_function(X)[:, ::2] == pytest.approx(theirs.decision_function(X), abs=1e-3)
    assert np.array_equal(ours.predict(X), np.insert(theirs.predict(X), 1, 0, axis=1))


def test_a_kernel_scores_as_svc():
    X, y = curved()
    ours = StreamSVC(kernel="rbf", loss="hinge", intercept="free", tol=1e-8).fit(X.toarray(), y)
    theirs = SVC(tol=1e-8).fit(X.toarray(), y)
    assert ours.decision_function(X) == pytest.approx(
        theirs.decision_function(X.toarray()), abs=5e-3
    )


def test_a_limit_is_a_convergence_warning():
    with pytest.warns(ConvergenceWarning, match="max_passes"):
        StreamSVC(solver="cpa", max_passes=2).fit(*synthetic())


def test_the_package_works_without_scikit_learn():
    program = "import sys; sys.modules['sklearn'] = None\nfrom streamsvm import *\ntrain\n"
    program += "StreamSVC()"
    ended = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert "line 4" in ended.stderr
    assert "pip install scikit-learn" in ended.stderr.splitlines()[-1]
