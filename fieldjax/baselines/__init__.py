"""The models that the field paper compares itself with. Estimators are in `fieldjax.sklearn`."""
