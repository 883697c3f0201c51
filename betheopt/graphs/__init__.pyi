from .attraction import attractiveness as attractiveness
from .continuous.gaussian_beliefs import expectation_propagation as expectation_propagation
from .continuous.gaussian_beliefs import gaussian_bethe as gaussian_bethe
from .gaussian.model import GaussianModel as GaussianModel
from .gaussian.walks import walk_radius as walk_radius
from .gaussian.walks import walk_summable as walk_summable
