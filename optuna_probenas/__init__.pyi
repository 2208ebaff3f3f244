from .api.evaluate import evaluate as evaluate
from .api.inspect import inspect as inspect
from .api.run import run as run
from .api.search import search as search
from .api.train import train as train
from .estimators.base import Estimator as Estimator
from .estimators.registry import ESTIMATORS as ESTIMATORS
from .estimators.scorer import score as score
from .estimators.supernet.estimator import OneShot as OneShot
from .exceptions import ProbeNASError as ProbeNASError
from .exceptions import UnsupportedNetworkError as UnsupportedNetworkError
from .hardware.measure import measure as measure
from .hardware.target import Target as Target
from .models.all_space import AllSpace as AllSpace
from .models.architecture import Architecture as Architecture
from .models.cnn.space import CNNSpace as CNNSpace
from .models.hyperparameter import Hyperparameter as Hyperparameter
from .models.mamba.space import MambaSpace as MambaSpace
from .models.pretrained.space import PretrainedSpace as PretrainedSpace
from .models.space import Space as Space
from .models.transformer.space import TransformerSpace as TransformerSpace
from .ops.scan.functional import selective_scan as selective_scan
from .optimization.front_export import export_front as export_front
from .optimization.objective import Objective as Objective
from .samplers.filtered import FilteredSampler as FilteredSampler
from .storage.loading import load as load

__version__: str
