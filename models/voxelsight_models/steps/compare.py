"""A study's comparison table, as a step."""

from voxelsight.schemas.errors import InputError, VoxelsightError
from voxelsight.schemas.options import CompareOptions
from voxelsight.schemas.report.study import StudyExperiment
from voxelsight.schemas.steps import Artifact, StepContext
from voxelsight.schemas.summaries.results import ComparisonSummary
from voxelsight_models.report.study import ReportScores, compare_reports, write_study


def _require_a_report(sources: list[Artifact]) -> None:
    failures = [source.failure for source in sources if source.failure]
    if len(failures) == len(sources):
        kind = InputError if failures[0].bad_input else VoxelsightError
        raise kind(f"No experiment of the study gave a report. The first: {failures[0].message}")


def compare(context: StepContext[CompareOptions]) -> ComparisonSummary:
    """Pool the reports of each subject and condition, and list those that failed."""
    sources, cells = context.all("reports"), context.options.cells
    if len(sources) != len(cells):
        raise InputError(
            f"There are {len(sources)} reports but {len(cells)} cells. Each report needs one."
        )
    _require_a_report(sources)
    experiments = [
        StudyExperiment(
            subject=cell.subject,
            condition=cell.condition,
            id=source.id,
            seed=source.seed,
            cause=source.failure.message if source.failure else None,
        )
        for source, cell in zip(sources, cells, strict=True)
    ]
    files = [source.path / "report.json" for source in sources if not source.failure]
    reports = (ReportScores.model_validate_json(file.read_bytes()) for file in files)
    study = compare_reports(experiments, reports)
    write_study(context.out, study)
    return ComparisonSummary(rows=study.rows, warnings=study.warnings, failed=study.failed)
