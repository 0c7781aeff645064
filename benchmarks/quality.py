"""How good the pictures are. These need the folder of real data in VOXELSIGHT_TEST_DATA."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.direct import Direct
from voxelsight.cli.display import report_lines
from voxelsight.planning.experiments import Experiment
from voxelsight.planning.studies import plan_study
from voxelsight.schemas.report.experiment import Report, ScoredMethod
from voxelsight.schemas.report.findings import HEADLINE, Estimate
from voxelsight.schemas.resources import Folds, Preset, StudyRequest
from voxelsight.schemas.steps import Artifact
from voxelsight.schemas.summaries import StepSummary
from voxelsight.schemas.summaries.models import EncoderSummary
from voxelsight.schemas.summaries.results import summaries_of
from voxelsight_data.dataset import Dataset
from voxelsight_models.evaluation.controls import MEAN_IMAGE
from voxelsight_models.evaluation.intervals import estimate
from voxelsight_models.training.compute import best_compute

PAPERS_RANKING = {"evaluator": "mse", "contrast": 1}


def _data(path: str) -> Path:
    return Path(os.environ["VOXELSIGHT_TEST_DATA"], path)


def _read(folder: Path) -> Report:
    return Report.model_validate_json((folder / "report.json").read_bytes())


def _lines(made: Artifact) -> list[str]:
    return report_lines(made.summary_as(StepSummary).as_stored())


def _mean(found: Estimate | None) -> float:
    return found.mean if found else np.nan


def _show(title: str, made: Artifact) -> dict[str, ScoredMethod]:
    report = _read(made.path)
    print(title, *_lines(made), sep="\n")
    methods = {name: m for name, m in report.methods.items() if isinstance(m, ScoredMethod)}
    for name, found in methods.items():
        last = _mean(found.metrics["judged_two_way_last"])
        print(
            f"{name}: last block {last:.1%}; the encoder identifies {found.encoder_identification}"
        )
    for encoder in summaries_of(report.steps, EncoderSummary):
        print(f"Median held-out encoding r {encoder.median_r:.3f}", flush=True)
    return methods


def _paired(title: str, first: ScoredMethod, second: ScoredMethod) -> None:
    gaps = np.array(first.per_image[HEADLINE], float) - np.array(second.per_image[HEADLINE], float)
    print(title, estimate(gaps, np.arange(len(gaps)), 2000), flush=True)


def _compare(
    direct: Direct, dataset: Artifact, extra: list[Artifact], options: dict[str, Any]
) -> None:
    """Every method, and library ranking as the paper does it. `standard` on a GPU, else `quick`."""
    preset: Preset = "standard" if best_compute().cuda else "quick"

    def run(title: str, methods: list[str], more: dict[str, Any]) -> dict[str, ScoredMethod]:
        report = direct.experiment(
            dataset, extra, methods, options | {"prior": "images"} | more, preset
        )
        return _show(f"{title}, {preset}", report)

    ours = run("All methods", [], {})
    mse = run("Ranking by the paper's MSE", ["bvrm"], PAPERS_RANKING)["bvrm"]
    whitened = run("Whitened ranking, not stretched", ["bvrm"], {"contrast": 1})["bvrm"]
    _paired("Hybrid minus the paper's ranking", ours["hybrid"], mse)
    _paired("Whitened minus MSE, neither stretched", whitened, mse)


def recording(folder: Path) -> None:
    """Spike counts from macaque V4 (Cowley, Stan, Pillow and Smith 2023), not fMRI."""
    direct = Direct(folder)
    names = {
        "files": "responses_201025.npy",
        "images": "images_201025.zip",
        "trials": "trials_201025.csv",
    }
    dataset = direct.step(
        "import-dataset", **{slot: [_data(f"v4/{name}")] for slot, name in names.items()}
    )
    extra = [
        direct.step(
            "import-images",
            files=[*sorted(_data("photos").glob("*.zip")), _data("v4/images_190923.zip")],
        )
    ]
    _compare(direct, dataset, extra, {})


def simulated(folder: Path) -> None:
    """A simulated subject like Horikawa's, who sees photographs."""
    direct, archives = Direct(folder), sorted(_data("photos").glob("*.zip"))
    stimuli, extra = (
        direct.step("import-images", files=files) for files in (archives[2:], archives[:2])
    )
    like = {
        "train_stimuli": 1200,
        "test_stimuli": 50,
        "test_repeats": 35,
        "voxels": 4500,
        "signal": 0.25,
    }
    _compare(
        direct, direct.step("simulate", like, images=[stimuli]), [extra], {"generator.steps": 700}
    )


def miyawaki(folder: Path) -> None:
    """Human fMRI (Miyawaki et al. 2008), leaving out one of its ten figures at a time."""
    direct = Direct(folder)
    dataset = direct.step("import-dataset", files=[_data("miyawaki/V1_mean_figure.mat")])
    options = {"size": 32, "generator.steps": 150, "decoder.steps": 100}
    study = StudyRequest(
        subjects={"S1": dataset.id}, methods=["ridge", "hsgan"], options=options, folds=Folds()
    )
    subject = Experiment(dataset.id, Dataset.open(dataset.path).trials, [], None, {}, 0)
    print(*_lines(direct.run(plan_study(study, {"S1": subject}, "quick"))), sep="\n")
    reports = [_read(file.parent) for file in folder.glob("report-*/report.json")]
    baselines = [report.floors[MEAN_IMAGE.name]["pixel_correlation"] for report in reports]
    print("The mean training image:", np.mean([_mean(found) for found in baselines]))
