"""Every linear problem has targets and a penalty, whatever its loss."""

from streamsvm.options import Intercept
from streamsvm.problem.penalty import Penalty
from streamsvm.problem.targets import Targets


class Linear:
    """This is the base of the problems that have a row of weights for each output."""

    targets: Targets
    penalty: Penalty

    @property
    def intercept(self) -> Intercept:
        return self.penalty.intercept

    @property
    def total_cost(self) -> float:
        return self.targets.costs.total

    @property
    def bias(self) -> float:
        """The value of the constant feature whose weight is the intercept: 1, or else 0."""
        return float(self.intercept != "none")
