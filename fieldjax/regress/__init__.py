"""The model of `FieldRegressor`. Start with `_pipeline.py`.

In prediction:

    _pipeline.py    the fitted model, and the stages that regress one field
    _target.py      the scale on which they work
    _adaptation.py  what a field's unlabelled rows reveal
    _effects.py     what only known targets reveal, and the variance
    _known.py       the local learner, for a field on which all that is plainly wrong
    _stats.py       what is kept of a source's earlier rows
    _outputs.py     what is read off the answer
    _functional.py  `regress_field`

In training:

    _training.py        `fit_field_regression`, and its settings
    _regimes.py         the kinds of validation episode
    _pool_fit.py        weighs the base regressors
    _adaptation_fit.py  and _effects_fit.py fit those two parts to the episodes
"""
