"""Fitting an encoder, as a step."""

from voxelsight.schemas.options import EncoderOptions, Schedule
from voxelsight.schemas.steps import StepContext, Summary
from voxelsight_models.encoding.fitting import fit_encoder
from voxelsight_models.report.wording import NETWORKS, Description, length, unlike_the_paper
from voxelsight_models.steps.inputs import training_data_of
from voxelsight_models.training.compute import best_compute


def fit(context: StepContext[EncoderOptions]) -> Summary:
    subject = training_data_of(context)
    context.monitor.progress(0, "computing frozen features")
    encoder, summary = fit_encoder(
        subject, context.options, best_compute(), context.monitor, context.seed
    )
    encoder.save(context.out)
    return subject.save(context.out) | summary


def describe(options: EncoderOptions, summary: Summary) -> Description:
    if options.model == "ridge":
        model = f"ridge regression on {NETWORKS[options.backbone]} features"
        departures = unlike_the_paper(
            "encoder", options, "grey", "aperture", *Schedule.model_fields
        )
    else:
        model = f"a convolutional network (ETECRM) trained for {length(options)}"
        departures = [
            *unlike_the_paper("encoder", options, "grey", "aperture"),
            "An ETECRM encoder's checkpoint is chosen on validation stimuli, not on the test "
            "set, and its weight decay is decoupled.",
        ]
    compared = {"whitened": "a noise-whitened Gaussian likelihood", "mse": "mean squared error"}
    return Description(
        f"Responses were predicted from images by {model} (median held-out r "
        f"{summary['median_r']:.2f}), and compared by {compared[options.evaluator]} over the "
        f"{summary['voxels_kept']:,} voxels whose {options.select_on} r exceeded "
        f"{summary['threshold']:g}.",
        departures,
    )
