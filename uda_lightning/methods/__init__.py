"""The methods, as LightningModules."""

from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.methods.cdan import CDAN
from uda_lightning.methods.dan import DAN
from uda_lightning.methods.dann import DANN
from uda_lightning.methods.dsan import DSAN
from uda_lightning.methods.idal import IDAL
from uda_lightning.methods.isda import ISDA
from uda_lightning.methods.mcc import MCC
from uda_lightning.methods.ptsfa import PTSFA
from uda_lightning.methods.source_only import AdaBN, SourceOnly
from uda_lightning.methods.tsa import TSA

# By the name of each one's overlay. A checkpoint can ask for these classes and no others.
METHODS: dict[str, type[AdaptationModule]] = {
    "source_only": SourceOnly,
    "adabn": AdaBN,
    "ptsfa": PTSFA,
    "idal": IDAL,
    "dann": DANN,
    "cdan": CDAN,
    "dan": DAN,
    "dsan": DSAN,
    "mcc": MCC,
    "isda": ISDA,
    "tsa": TSA,
}

__all__ = ["CDAN", "DAN", "DANN", "DSAN", "IDAL", "ISDA", "MCC", "METHODS", "PTSFA", "TSA", "AdaBN", "AdaptationModule", "SourceOnly", "Terms"]
