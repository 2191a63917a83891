"""The methods, as LightningModules."""

from uda_lightning.methods.adapt_segmap import AdaptSegMap
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.methods.cdan import CDAN
from uda_lightning.methods.class_matching import ClassMatching
from uda_lightning.methods.dan import DAN
from uda_lightning.methods.dann import DANN
from uda_lightning.methods.defrec import DefRec
from uda_lightning.methods.dsan import DSAN
from uda_lightning.methods.fd import FD
from uda_lightning.methods.fixbi import FixBi
from uda_lightning.methods.gast import GAST
from uda_lightning.methods.geometric import GeometricMethod
from uda_lightning.methods.glrv import GLRV
from uda_lightning.methods.idal import IDAL
from uda_lightning.methods.implicit_pcda import ImplicitPCDA
from uda_lightning.methods.isda import ISDA
from uda_lightning.methods.mcc import MCC
from uda_lightning.methods.mlsp import MLSP
from uda_lightning.methods.pointdan import PointDAN
from uda_lightning.methods.ptsfa import PTSFA
from uda_lightning.methods.rs import RS
from uda_lightning.methods.selective_adabn import SelectiveAdaBN
from uda_lightning.methods.sensor_matching import SensorMatching
from uda_lightning.methods.source_only import AdaBN, SourceOnly
from uda_lightning.methods.tsa import TSA

# By the name of each one's overlay. A checkpoint can ask for these classes and no others.
METHODS: dict[str, type[AdaptationModule]] = {
    "source_only": SourceOnly,
    "adabn": AdaBN,
    "ptsfa": PTSFA,
    "idal": IDAL,
    "class_matching": ClassMatching,
    "sensor_matching": SensorMatching,
    "selective_adabn": SelectiveAdaBN,
    "dann": DANN,
    "cdan": CDAN,
    "dan": DAN,
    "dsan": DSAN,
    "mcc": MCC,
    "isda": ISDA,
    "tsa": TSA,
    "fixbi": FixBi,
    "pointdan": PointDAN,
    "rs": RS,
    "defrec": DefRec,
    "gast": GAST,
    "mlsp": MLSP,
    "implicit_pcda": ImplicitPCDA,
    "glrv": GLRV,
    "fd": FD,
    "adapt_segmap": AdaptSegMap,
}

__all__ = [
    "CDAN",
    "DAN",
    "DANN",
    "DSAN",
    "FD",
    "GAST",
    "GLRV",
    "IDAL",
    "ISDA",
    "MCC",
    "METHODS",
    "MLSP",
    "PTSFA",
    "RS",
    "TSA",
    "AdaBN",
    "AdaptSegMap",
    "AdaptationModule",
    "ClassMatching",
    "DefRec",
    "FixBi",
    "GeometricMethod",
    "ImplicitPCDA",
    "PointDAN",
    "SelectiveAdaBN",
    "SensorMatching",
    "SourceOnly",
    "Terms",
]
