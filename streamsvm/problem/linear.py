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
    def sharpness(self) -> float:
        """About the curvature that a row's loss has, over its cost. Solvers scale steps by it."""
        return 1.0

    @property
    def first_intercept(self) -> float:
        """The intercept that a solver should start from, if it is given no weights."""
        return 0.0

    @property
    def margin_unit(self) -> float:
        """A large change of a margin."""
        return 1.0

    @property
    def offsets_length(self) -> float:
        """The root of the sum of the squares of the rows' offsets, which `binary` explains."""
        return 0.0

    @property
    def bias(self) -> float:
        """The value of the constant feature whose weight is the intercept: 1, or else 0."""
        return float(self.intercept != "none")
