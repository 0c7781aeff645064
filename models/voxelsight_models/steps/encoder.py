"""Fitting an encoder, as a step."""

from voxelsight.schemas.options import EncoderOptions
from voxelsight.schemas.work import Summary, Work
from voxelsight_models.compute import best_compute
from voxelsight_models.encoding.fitting import fit_encoder
from voxelsight_models.steps.inputs import subject_of


def fit(work: Work[EncoderOptions]) -> Summary:
    subject = subject_of(work)
    work.monitor.progress(0, "computing frozen features")
    encoder, summary = fit_encoder(subject, work.options, best_compute(), work.monitor, work.seed)
    encoder.save(work.out)
    return subject.save(work.out) | summary
