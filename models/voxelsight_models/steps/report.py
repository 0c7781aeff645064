"""The report on one or more methods' reconstructions, as a step."""

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.report.experiment import DatasetRecord
from voxelsight.schemas.steps import StepContext
from voxelsight.schemas.summaries.data import DatasetSummary
from voxelsight.schemas.summaries.results import ReportSummary
from voxelsight_models.report.content import ReportInputs, make_report, summarise
from voxelsight_models.report.files import write_report
from voxelsight_models.results import StoredPictures
from voxelsight_models.steps.inputs import pool_of
from voxelsight_models.training.compute import best_compute


def _require_the_same_trials(every: list[StoredPictures], dataset_key: str) -> None:
    trials = [target.rows for target in every[0].targets]
    for made in every:
        if made.summary.dataset != dataset_key or [t.rows for t in made.targets] != trials:
            raise InputError(
                "A report's reconstructions must all be of the same trials of its dataset."
            )


def _open(context: StepContext[ReportOptions]) -> ReportInputs:
    source = context.one("dataset")
    methods = [StoredPictures.open(made) for made in context.all("reconstructions")]
    baselines = [StoredPictures.open(made) for made in context.all("floor")]
    _require_the_same_trials(methods + baselines, source.key)
    if len({made.method for made in methods}) < len(methods):
        raise InputError(
            "A report takes one set of reconstructions for each method.\n"
            "Compare settings of one method with a study."
        )
    summary = source.summary_as(DatasetSummary)
    return ReportInputs(
        pool=pool_of(context),
        record=DatasetRecord(**dict(summary), id=source.id, name=source.name, key=source.key),
        methods=methods,
        ridge=baselines[0] if baselines else None,
    )


def report(context: StepContext[ReportOptions]) -> ReportSummary:
    """Score the reconstructions, and write the report with their pictures."""
    inputs = _open(context)
    content = make_report(inputs, context.options, context.seed, best_compute(), context.monitor)
    context.monitor.progress(1, "writing the report")
    write_report(context.out, content, inputs)
    return summarise(content)
