"""The model of `FieldClassifier`, as one equation with three parts that can each be replaced:

    log p(labels | field) = evidence(row) + style(rows, labels) + label prior(labels)

Start with `inference.py` and `model.py`. Imports point down this list:

    regression/   the model of `FieldRegressor`, from the same parts
    answers/      what is read off a posterior: sets, novelty, suggestions, profiles, streams
    training/     the host driver: folds, validation episodes and stages
    model.py      the fitted pytree, and the classification of one field
    blend/        how several runs of inference are weighed
    inference.py  `init` and `step`
    evidence/     what one row suggests by itself
    style/        how a field moves its classes
    labels/       which labels go together
    columns/      raw columns to the model's space
    field.py, plan.py, and the other files here: what those parts share
"""
