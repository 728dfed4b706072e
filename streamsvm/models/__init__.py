"""This package holds trained models, their files, and all that is done with a model.

model.py          the model, and its methods for data in memory
rules.py          how scores become one class or a set of labels, and probabilities
header.py         the types of its JSON header
loading.py        reading a model's file
liblinear.py      LIBLINEAR's model format
export.py         `export`, of a model or a store
prediction.py     `predict`
evaluation.py     `evaluate`
scoring.py        the scores of a store or a file, which both of those start from
store_scores.py   the pass that scores a store under many weight vectors
classes.py        matching labels to a model's classes
metrics.py        accuracy, the curves and their areas, and the confusion matrix
calibration.py    fitting probabilities to held-out scores
sorting.py        the external sort that puts scores in order
"""
