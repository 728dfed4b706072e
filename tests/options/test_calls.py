"""A command, its function and the estimator take the options that their call declares."""

import inspect
from dataclasses import fields

import pytest

import streamsvm
from streamsvm import UsageError
from streamsvm.cli import app
from streamsvm.options import calls

FUNCTIONS = "convert", "train", "tune", "predict", "evaluate", "export"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_a_keyword_for_each_flag_with_the_same_default(name):
    function, flags = getattr(streamsvm, name), app.commands[name]
    code = function.__code__  # These are its true parameters, which nothing has patched in.
    keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    assert not code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)

    parsed = flags.make_context(name, ["path"] * code.co_argcount).params
    only_flags = {"quiet", "json"} | ({"output", "overwrite"} if name == "predict" else set())
    assert parsed.keys() - only_flags - set(code.co_varnames[: code.co_argcount]) == (
        set(keywords) - {"client", "listener"}
    )
    for keyword in parsed.keys() & keywords:
        assert parsed[keyword] == (function.__kwdefaults__[keyword])


def test_an_unknown_keyword_is_refused_in_the_function_s_name():
    with pytest.raises(TypeError, match=r"train\(\) got an unexpected keyword argument 'cost'"):
        streamsvm.train("absent", cost=2)


def test_the_estimator_has_the_defaults_of_train():
    parameters = streamsvm.StreamSVC(2.0).get_params()
    either = parameters.keys() | streamsvm.StreamSVR().get_params().keys()
    assert either == {field.name for field in fields(calls.EstimatorCall)}
    assert parameters.pop("C") == 2
    assert parameters.items() <= streamsvm.train.__kwdefaults__.items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": "large"}, "-C must be a number, not 'large'"),
        ({"max_passes": "many"}, "--max-passes must be positive, not 'many'"),
        ({"seed": float("nan")}, "--seed must be a whole number from 0 up"),
        ({"degree": 2.5, "kernel": "poly"}, "--degree must be a whole number from 1 to 100"),
        ({"intercept": None}, "--intercept must be one of penalized, free, none"),
        ({"drop": 1.5}, "--drop must be a column or a list of columns"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_before_the_data_is_opened(options, message):
    with pytest.raises(UsageError, match=message):
        streamsvm.train("absent", **options)
