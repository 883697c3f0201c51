from .formulation import constraints as constraints
from .formulation import solve_over as solve_over
from .separation import Inequality as Inequality
from .separation import contains as contains
from .separation import violated_inequalities as violated_inequalities
from .separation import violated_inequality as violated_inequality
