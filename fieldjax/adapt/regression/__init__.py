"""The model of `FieldRegressor`, as a sum of three parts:

    target = plain regressor(row) + adaptation(the field's rows) + effects(its known targets)

Columns, views, folds, batches and profiles are the classifier's. Start with `model.py`. Imports
point down this list:

    answers.py, sources.py, stream.py    tables of fields, profiles and streams, from the host
    training.py                          the host driver, with config.py and episodes.py
    sources_fit.py                       what training shows of each source
    model.py                             the fitted pytree, and the regression of one field
    memory.py                            what is kept of a source's rows once they are gone
    adaptation.py, adaptation_fit.py     what unlabelled rows reveal
    effects.py, effects_fit.py           what only known targets reveal, and the variance
    learners/, pooling.py                the regressors of single rows, and their weights
    target.py                            the scale on which all of those work
"""
