"""This module expresses a linear model as an ONNX graph, with the standard operators alone.

The graph takes rows of float32, and gives `scores`, `label`, and `probabilities` if the model has
them. They have the shapes and the meanings of the model's own methods. A regression's `label` is
its prediction.
"""

import logging
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import streamsvm
from streamsvm.models.calibration import Sigmoids
from streamsvm.models.model import Model
from streamsvm.models.rules import LEAD, LabelSet, Number, Softmax
from streamsvm.system.arrays import Array

logger = logging.getLogger(__name__)

_OPSET = helper.make_opsetid("", 13)  # Runtimes have had it since 2020.


class _Graph:
    """This adds nodes to a model in place, since protobuf would copy the weights with a graph."""

    def __init__(self) -> None:
        self.model = helper.make_model_gen_version(
            helper.make_graph([], "linear", [], []),
            opset_imports=[_OPSET],
            producer_name="streamsvm",
            producer_version=streamsvm.__version__,
        )
        self._graph = self.model.graph

    def input(self, name: str, width: int) -> str:
        self._graph.input.append(_described(name, np.float32, width))
        return name

    def output(self, name: str, value: str, dtype: Any, *width: int) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_described(name, dtype, *width))

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its result. An input is such a name, or a constant."""
        names = [it if isinstance(it, str) else self._constant(it) for it in inputs]
        name = f"{operator.lower()}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def _described(name: str, dtype: Any, *width: int) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, ["rows", *width])


def serialized(model: Model, weight: Array, bias: Array, metadata: dict[str, str]) -> bytes:
    """Return the content of an .onnx file, given the model's coefficients as float32."""
    graph = _Graph()
    rows = graph.input("input", weight.shape[1])
    if model.columns.missing == "zero":
        rows = graph("Where", graph("IsNaN", rows), 0, rows)
    scores = graph("Gemm", rows, weight, bias, transB=1)
    if isinstance(model.rule, LabelSet):
        _add_label_sets(graph, model, scores)
    elif isinstance(model.rule, Number):
        for name in ("scores", "label"):
            graph.output(name, graph("Squeeze", scores, np.array([1])), np.float32)
    elif model.rule.is_binary:
        _add_two_classes(graph, model, scores)
    else:
        _add_many_classes(graph, model, scores)
    helper.set_model_props(graph.model, metadata)
    content: bytes = graph.model.SerializeToString()
    return content


def _add_label_sets(graph: _Graph, model: Model, scores: str) -> None:
    predicted = graph("Greater", scores, 0)
    graph.output("scores", scores, np.float32, model.outputs)
    graph.output("label", predicted, bool, model.outputs)
    if model.has_probabilities:
        chances = _chances(graph, _log_odds(graph, model.sigmoids(), scores), predicted)
        graph.output("probabilities", chances, np.float32, model.outputs)


def _add_two_classes(graph: _Graph, model: Model, scores: str) -> None:
    is_second, columns = graph(_COMPARISONS[model.tie_order[0]], scores, 0), np.array([1])
    graph.output("scores", graph("Squeeze", scores, columns), np.float32)
    index = graph("Cast", graph("Squeeze", is_second, columns), to=onnx.TensorProto.INT64)
    _add_label(graph, model.classes, index)
    if model.has_probabilities:
        second = _chances(graph, _log_odds(graph, model.sigmoids(), scores), is_second)
        both = graph("Concat", graph("Sub", 1, second), second, axis=1)
        graph.output("probabilities", both, np.float32, 2)


_COMPARISONS = "Greater", "GreaterOrEqual"  # with 0, by the class that wins a tie


def _add_many_classes(graph: _Graph, model: Model, scores: str) -> None:
    graph.output("scores", scores, np.float32, model.outputs)
    order = model.rule.tie_order
    best = graph("ArgMax", graph("Gather", scores, order, axis=1), axis=1, keepdims=0)
    _add_label(graph, model.classes[order], best)
    if not model.has_probabilities:
        return
    slopes, offsets = sigmoids = model.sigmoids()
    if len(set(slopes)) > 1 or len(set(offsets)) > 1 or not slopes[0]:
        logger.warning(
            "The model's sigmoids do not keep the order of its scores, so the file has no "
            "probabilities."
        )
        return
    logs = _log_odds(graph, sigmoids, scores)
    if not isinstance(model.rule, Softmax):  # It divides each class's sigmoid by their sum.
        logs = graph("Neg", graph("Softplus", graph("Neg", logs)))
    graph.output("probabilities", graph("Softmax", logs, axis=1), np.float32, model.outputs)


def _add_label(graph: _Graph, classes: Array, index: str) -> None:
    classes = classes.astype(object) if classes.dtype.kind == "U" else classes
    graph.output("label", graph("Gather", classes, index), classes.dtype)


def _log_odds(graph: _Graph, sigmoids: Sigmoids, scores: str) -> str:
    if sigmoids == Sigmoids.exact(len(sigmoids.slopes)):
        return scores
    return graph("Add", graph("Mul", scores, sigmoids.slopes), sigmoids.offsets)


def _chances(graph: _Graph, log_odds: str, predicted: str) -> str:
    """Return the sigmoid, kept on the side of a half that the prediction is on."""
    chances = graph("Sigmoid", log_odds)
    above, below = graph("Max", chances, 0.5 + LEAD), graph("Min", chances, 0.5 - LEAD)
    return graph("Where", predicted, above, below)
