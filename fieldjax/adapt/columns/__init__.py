"""From raw columns to the model's space: scale, tails, screening, gaps, axes, and views."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class ColumnConfig:
    sample: int = 8192  # rows: enough for a covariance of the most features that the model has
    furthest: float = 100.0  # standard deviations: one wild value must not swamp its field
    heavy_kurtosis: float = 4.0  # a Gaussian's is 3
    tail_widths: tuple[float, ...] = (2.0, 0.7, 0.25)  # to try, in mean absolute deviations
    tail_gain: float = 0.1  # nats for each value that bending must gain, so that chance bends none
    false_discoveries: float = 0.1  # the share of noise allowed among the columns that are kept
    harmless_noise: int = 16  # fewer columns of noise cost less than a screening mistake could
    gap_noise: float = 0.02  # added to each variance, so that collinear columns fill gaps stably
    copy_distance: float = 0.06  # squared, over the variance within classes: nearer rows are copies


DEFAULTS = ColumnConfig()
