"""The model of `FieldClassifier`. Start with `_pipeline.py`, and then read `_inference.py`.

In prediction:

    _pipeline.py      the fitted model, and the stages that classify one field
    _inference.py     the alternation between a field's style and its labels
    _adapter.py       the parameters of those stages, and the three runs of that alternation
    _blend.py         how the runs are combined, from the inputs in _blend_inputs.py
    _known.py         the correction near known labels, and which rows are worth labelling
    _stats.py         what is kept of a source's earlier rows
    _outputs.py       what is read off the answer, with the quantiles in _quantiles.py
    _functional.py    `classify_field`, `stream_step` and `adapt_field`

The parts of the alternation, each with its protocol:

    _field.py         what the parts are given
    _style.py         how a field moves its classes, fitted by _style_fit.py
    _label_priors.py  the class mix of a field
    _markov.py        labels in time order

In training:

    _training.py      `fit_field_model`, under the settings in _config.py
    _regimes.py       the kinds of validation episode
    _validation.py    classifies those episodes
    _pool_fit.py      weighs the base classifiers
    _blend_fit.py     moves the blend from _blend_prior.py
    _markov_fit.py    weighs time order
"""
