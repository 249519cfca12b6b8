from .factor.distributions import PooledLoadings as PooledLoadings
from .factor.model import factor_model as factor_model
from .gaussian import Gaussian as Gaussian
from .gaussian import condition as condition
from .gaussian import latent_posterior as latent_posterior
from .mixture.model import membership_probabilities as membership_probabilities
from .mixture.model import mixture_model as mixture_model
from .ordinal.model import ordinal_model as ordinal_model
