"""`FieldClassifier`'s model:

log p(labels | field) = evidence(row) + style(rows, labels) + label prior(labels).
"""
