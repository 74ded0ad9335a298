"""What both main models use on single rows: the map into model space, and the base learners.

_embedding.py         raw columns to model space, with _screening.py, _tails.py and _gaps.py
_views.py             a field's rows under maps that need no labels
_learner.py           the `Learner` protocol, its training `Sample`, and a pool of learners
_kernel_machine.py    a support vector machine
_trees.py             extra trees and boosted trees, which run as the arrays of _forest.py
_gaussian_process.py  kernel and linear regression
_quadratic.py         MQDF, for many classes
_local.py             a learner of one field's known rows, which can overrule the model
"""
