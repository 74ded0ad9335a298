"""What both main models do with groups of rows. A *field* is one group, and a *source* makes it.

In prediction:

    _fields.py     one field's rows, and the two ways to run a stage of a pipeline on them
    _tables.py     a table of many fields, answered in parts
    _profiles.py   what a source's other rows say: a profile, or the other fields of a nested group
    _streams.py    a field whose rows arrive over time
    _levels.py     the sizes of the styles in nested and crossed groups
    _order.py      which rows follow each other in time
    _warm_up.py    made-up tables in every padded shape, for a service

In training:

    _plan.py            every choice that depends on the size of a table
    _arguments.py       the checks of a fit's arguments
    _training_table.py  the training rows, in a canonical order
    _folds.py           which sources are held out together
    _samples.py         those rows as the base learners take them, and their held-out scores
    _episodes.py        validation episodes, which imitate new fields, and quantiles over them
    _hosts.py           training across several hosts
"""
