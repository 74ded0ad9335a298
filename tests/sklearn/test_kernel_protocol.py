from sklearn.utils.estimator_checks import parametrize_with_checks

from fieldjax.sklearn import KernelCSC, SpinGlassMRF


@parametrize_with_checks([KernelCSC(), KernelCSC(prototype_weights="uniform"), SpinGlassMRF()])
def test_estimator_checks(estimator, check):
    check(estimator)
