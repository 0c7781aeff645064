"""Fitting any model, as a step: load its inputs, let it learn, and store it."""

from voxelsight.schemas.options import Options
from voxelsight.schemas.steps import StepContext
from voxelsight.schemas.summaries import StepSummary
from voxelsight_models.artifacts import attach, new_model
from voxelsight_models.steps.inputs import CachingOpener, pool_of
from voxelsight_models.training.compute import best_compute
from voxelsight_models.training_data import TrainingData


def fit_model(context: StepContext[Options]) -> StepSummary:
    """The step's kind says which model, through the catalogue."""
    compute = best_compute()
    model = new_model(context.kind, context.options, context.seed, compute)
    attach(model, context.inputs, CachingOpener(compute))
    model.train(TrainingData(pool_of(context), context.seed, compute), context.monitor)
    model.store(context.out)
    return model.summary
