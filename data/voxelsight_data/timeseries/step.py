"""The step that estimates responses."""

from voxelsight.schemas.estimate_options import EstimateOptions
from voxelsight.schemas.steps import StepContext
from voxelsight.schemas.summaries.data import EstimateSummary
from voxelsight_data.io.archives import scratch_beside
from voxelsight_data.steps import file_records, sources_of
from voxelsight_data.timeseries.from_files import estimate_from_files
from voxelsight_data.timeseries.run_sources import RunUploads


def estimate(context: StepContext[EstimateOptions]) -> EstimateSummary:
    """Betas and their table, from a BIDS folder's files or from a list of runs."""
    uploads = RunUploads(
        files=sources_of(context.all("files")),
        trials=sources_of(context.all("trials")),
        confounds=sources_of(context.all("confounds")),
        mask=next(iter(sources_of(context.all("mask"))), None),
    )
    with scratch_beside(context.out) as scratch:
        summary = estimate_from_files(
            uploads, context.options, context.out, scratch, context.monitor
        )
    summary.files = file_records(context.inputs)
    return summary
