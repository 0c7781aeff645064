"""The list of checks, and running it."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from voxelsight.planning.catalogue.model_steps import METHODS
from voxelsight.planning.plan_runner import PlanRunner
from voxelsight.schemas.errors import VoxelsightError
from voxelsight_models.checks import methods, numerics, pretrained, training
from voxelsight_models.checks.comparing import Skipped
from voxelsight_models.pretrained import weights
from voxelsight_models.training.compute import Compute, best_compute
from voxelsight_models.training.fallbacks import Disagreement, Watch, describe, watching
from voxelsight_models.training.memory import release_memory

Check = Callable[[Compute], str]  # says what holds, or raises


@dataclass(frozen=True)
class Finding:
    """One check's result."""

    name: str
    verdict: Literal["ok", "FAILED", "skipped"]
    text: str

    def __str__(self) -> str:
        return f"{self.verdict}: {self.text}"


def all_checks(folder: Path) -> dict[str, Check]:
    """By name. The methods keep their files in `folder`."""
    runner = PlanRunner(folder)
    return {
        "fp32": numerics.check_fp32,
        "ridge solver": numerics.check_ridge,
        "ssim": numerics.check_ssim,
        "frozen features": numerics.check_features,
        "training": training.check_mixed_precision,
        "cuda graph": training.check_graph,
        "torch.compile": training.check_compiler,
        "biggan": pretrained.check_biggan,
        **{f"method {name}": partial(methods.check_method, name, runner) for name in METHODS},
        **{f"weights {n}": partial(pretrained.check_weights, n) for n in weights.sources()},
    }


def run_check(name: str, check: Check) -> Finding:
    """A job would survive a fallback, but a check that needs one has failed."""
    with watching(Watch()) as watch:
        try:
            finding = Finding(name, "ok", check(best_compute()))
        except Skipped as reason:
            finding = Finding(name, "skipped", str(reason))
        except (Disagreement, VoxelsightError) as error:
            finding = Finding(name, "FAILED", str(error))
        except Exception as error:
            finding = Finding(name, "FAILED", describe(error))
    if watch.fallbacks:
        reasons = [f"went on without {path}: {why}" for path, why in watch.fallbacks.items()]
        return Finding(name, "FAILED", "\n".join([*reasons, finding.text]))
    return finding


def run_checks(wanted: Callable[[str], bool] = lambda name: True) -> Iterator[Finding]:
    """Each wanted check's finding, as soon as it is known."""
    with tempfile.TemporaryDirectory() as folder:
        for name, check in all_checks(Path(folder)).items():
            if not wanted(name):
                continue
            yield run_check(name, check)
            try:
                release_memory()
            except RuntimeError as error:  # after an illegal access, every call to CUDA raises
                cause = f"not run, because `{name}` left CUDA unusable: {describe(error)}"
                yield Finding("later checks", "FAILED", cause)
                return
