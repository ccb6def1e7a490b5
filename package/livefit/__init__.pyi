from . import norms as norms
from .arrays.opening import open_array as open_array
from .cluster.cluster import Cluster as Cluster
from .cluster.gpu_check import check_gpus as check_gpus
from .datasets.fields import FieldDataset as FieldDataset
from .datasets.hilbert import HilbertMapper as HilbertMapper
from .datasets.named import Dataset as Dataset
from .datasets.named import DatasetArray as DatasetArray
from .datasets.named import DatasetHDF5 as DatasetHDF5
from .datasets.named import DatasetZarr as DatasetZarr
from .datasets.paired import PairedDataset as PairedDataset
from .datasets.preloaded import AsyncDataset as AsyncDataset
from .datasets.sequences import SequenceDataset as SequenceDataset
from .datasets.splits import split as split
from .errors import LivefitError as LivefitError
from .models.autoencoder import Autoencoder as Autoencoder
from .models.model_file import load_model as load_model
from .models.supervised import Supervised as Supervised
from .models.unet import UNet as UNet
from .pipeline.executor import DaskPipelineExecutor as DaskPipelineExecutor
from .pipeline.pipeline import Pipeline as Pipeline
from .pipeline.plugins import PipelinePlugin as PipelinePlugin
from .plots.prediction import plot_prediction as plot_prediction
from .prediction.streaming import predict as predict
from .seismic.envelopes import envelope as envelope
from .seismic.synthetic import synthetic_survey as synthetic_survey
from .training.comparing import compare as compare
from .training.drop_in import Trainer as Trainer
from .training.finding import list_runs as list_runs
from .training.finding import open_run as open_run
from .training.replayed_changes import ReplayChanges as ReplayChanges
from .training.run import Run as Run
from .training.trainer import LightningTrainer as LightningTrainer
from .training.watch import Watch as Watch
from .widgets.browsing import browse as browse

__version__: str
__all__: list[str]
