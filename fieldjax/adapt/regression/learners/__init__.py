"""The regressors of single rows. Each is a `Learner`, whose classifier has one output."""
