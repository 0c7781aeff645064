"""The science as a library: methods, the encoding model, and `evaluate`. See docs/library.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from voxelsight_models.encoding.model import EncodingModel as EncodingModel
    from voxelsight_models.evaluation.arrays import evaluate as evaluate
    from voxelsight_models.methods.bvrm.method import GanBvrm as GanBvrm
    from voxelsight_models.methods.custom import CustomMethod as CustomMethod
    from voxelsight_models.methods.hsgan.generator import HsGanGenerator as HsGanGenerator
    from voxelsight_models.methods.hsgan.method import HsGan as HsGan
    from voxelsight_models.methods.hybrid.method import Hybrid as Hybrid
    from voxelsight_models.methods.inversion import Inversion as Inversion
    from voxelsight_models.methods.ridge import Ridge as Ridge

_MODULES = {
    "CustomMethod": "methods.custom",
    "EncodingModel": "encoding.model",
    "GanBvrm": "methods.bvrm.method",
    "HsGan": "methods.hsgan.method",
    "HsGanGenerator": "methods.hsgan.generator",
    "Hybrid": "methods.hybrid.method",
    "Inversion": "methods.inversion",
    "Ridge": "methods.ridge",
    "evaluate": "evaluation.arrays",
}
__all__ = [*_MODULES]


def __getattr__(name: str) -> object:
    """Import on first use, since a worker loads parts of this package without torch."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
