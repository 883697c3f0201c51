from .average import degree_m_bethe as degree_m_bethe
from .lifting import all_covers as all_covers
from .lifting import count as count
from .lifting import cover as cover
from .lifting import links as links
from .lifting import random_cover as random_cover
from .lifting import sorted_vectors as sorted_vectors
from .method_of_types import configurations_of_type as configurations_of_type
