"""This package holds trained models, their files, and all that is done with a model.

model.py              the model, and its methods for data in memory
rules.py              how scores become one class, a set of labels or a number, and probabilities
header.py             the types of its JSON header
loading.py            reading a model's file
liblinear.py          LIBLINEAR's model format
export.py             `export`, of a model or a store
lmer_table.py         a model of gapped k-mers as a table of L-mers
tensors.py            a model as ONNX or safetensors
onnx_graph.py         the graph of an ONNX file
prediction.py         `predict`
prediction_files.py   the formats that it writes
table_files.py        results with named columns, as text or Parquet
explanation.py        `explain`, of a model's features
base_shares.py        `explain`, of the bases of sequences
evaluation.py         `evaluate`
scoring.py            the scores of a store or a file, which `predict` and `evaluate` start from
store_scores.py       the pass that scores a store under many weight vectors
measures.py           which of the next four compare a model with the truth
classes.py            matching labels to a model's classes
metrics.py            accuracy, the log loss, the curves and their areas, and the confusion matrix
label_sets.py         the matching and the metrics of label sets
regression.py         the matching and the metrics of numbers
calibration.py        fitting probabilities to held-out scores
sorting.py            the external sort that puts scores in order
"""
