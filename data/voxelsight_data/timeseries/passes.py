"""The passes over a session's staged runs, each a run and a block of voxels at a time.

They find the noise pool, the nuisance and noise spectra, the shapes and spreads, and the responses.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.alignment import ShiftedTrials, ShiftScan, run_alignment
from voxelsight_data.timeseries.choices import (
    Choices,
    Prevalence,
    choose_spectra,
    over_spreads,
    shortlist_spectra,
)
from voxelsight_data.timeseries.design import ALL_SHAPES, ONLY_CANONICAL, Design, midway
from voxelsight_data.timeseries.evidence import Decomposition, Evidence, Solver
from voxelsight_data.timeseries.noise import SPECTRA, Noise, library_spectrum
from voxelsight_data.timeseries.nuisance import Nuisance, all_shared, find_nuisance
from voxelsight_data.timeseries.responses import Alignment
from voxelsight_data.timeseries.run import Events
from voxelsight_data.timeseries.staging import BLOCK, StagedRun, cosines
from voxelsight_data.timeseries.threads import in_threads

Progress = Callable[[float, str], None]
SAMPLE = 3000  # the voxels, at most, that noise components and priors are learnt from
SMALL_SAMPLE, FEW_RUNS = 400, 4  # those of them, and the runs, that shortlist the noise spectra
# Beside the library's spectra, a voxel may have the run's typical one with every confound at this
# many deviations of its noise. So an artefact is removed even if hardly any other voxel has it.
CONFOUNDED, ARTEFACT = len(SPECTRA), 10.0
PASSES = {  # and the share of the work that is done at the start and end of each
    "reading runs": (0.0, 0.2),
    "finding voxels that do not respond": (0.2, 0.25),
    "modelling the noise": (0.25, 0.45),
    "choosing response shapes": (0.45, 0.9),
    "estimating responses": (0.9, 1.0),
}


def announce(progress: Progress, doing: str, done: int, runs: int) -> None:
    start, end = PASSES[doing]
    progress(start + (end - start) * done / runs, f"{doing}, run {done + 1} of {runs}")


def _sample(marked: Array) -> Array:
    """Marks for up to SAMPLE of the `marked` voxels, the same on every call."""
    chosen = np.zeros(len(marked), bool)
    chosen[np.random.default_rng(0).permutation(np.flatnonzero(marked))[:SAMPLE]] = True
    return chosen


def _spans(count: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, count, BLOCK)]


def _solver_file(run: StagedRun, spectrum: int) -> Path:
    return run.path.with_suffix(f".spectrum{spectrum}")


@dataclass(frozen=True)
class Survey:
    """What a first look at a sample of the voxels shows."""

    strength: Array  # (voxels of the sample,) the |z| of each one's mean response
    spectra: Array  # those worth trying on every voxel
    all_events: Alignment  # of trials and other events together; no shift if there are no others


@dataclass
class Session:
    """The staged runs that have trials, and the passes over them."""

    runs: list[StagedRun]
    progress: Progress

    def __post_init__(self) -> None:
        self.design = Design.of([run.events for run in self.runs])
        self.means = 1 + len(self.design.kinds)
        self.varies = np.logical_or.reduce([run.varies for run in self.runs])
        self.level = float(np.median([run.level for run in self.runs])) + 1e-30
        self.volumes = sum(len(run.times) for run in self.runs)
        self.sample = _sample(self.varies)
        self.nuisance: dict[Path, Nuisance] = {}

    def _each(self, doing: str) -> Iterator[StagedRun]:
        for index, run in enumerate(self.runs):
            announce(self.progress, doing, index, len(self.runs))
            yield run

    def _noise(self, run: StagedRun, spectrum: Array, confounded: bool = False) -> Noise:
        """A run that is noisier than the others counts for less."""
        loudness = float(np.clip(run.level / self.level, 0.1, 100))
        columns = self.nuisance[run.path].columns
        if confounded:
            columns = np.hstack([columns, ARTEFACT * run.confounds])
        return Noise.of(spectrum * loudness, run.drift, columns * np.sqrt(loudness))

    def _shifted(self, run: StagedRun) -> ShiftedTrials:
        return ShiftedTrials(run, self.design, self._noise(run, self.nuisance[run.path].spectrum))

    def _regressors(self, run: StagedRun, shapes: Array) -> Array:
        return cosines(self.design.regressors(run.events, run.times, shapes).mT)

    def _decompose(self, run: StagedRun, regressors: Array, spectrum: int) -> Decomposition:
        if spectrum == CONFOUNDED:
            noise = self._noise(run, self.nuisance[run.path].spectrum, confounded=True)
        else:
            noise = self._noise(run, library_spectrum(spectrum, run))
        return Decomposition.of(regressors, self.design.membership(run.events), noise)

    def _first_look(self, run: StagedRun) -> None:
        self.nuisance[run.path] = all_shared(run, run.rows(self.sample & run.varies))

    def _sample_evidence(self, spectrum: int, few: Array) -> Array:
        """The likelihood (voxels,) of one spectrum for the marked voxels, in a few runs."""
        sums = Evidence(few.sum(), 1, self.means)
        for run in self.runs[:: math.ceil(len(self.runs) / FEW_RUNS)]:
            rows, regressors = run.rows(few), self._regressors(run, ONLY_CANONICAL)
            sums.begin_run(self._decompose(run, regressors, spectrum), run.freedom)
            sums.add(slice(None), rows, np.square(rows))
        return over_spreads(sums.fit(slice(None)))

    def survey(self) -> Survey:
        """A first look at the sample, with all that its voxels share taken for noise."""
        trials, events = [ShiftScan(self.sample.sum(), self.volumes) for _ in range(2)]
        in_threads(self._first_look, self.runs)
        for run in self._each("finding voxels that do not respond"):
            rows = run.rows(self.sample)
            trials.add(slice(None), rows, self._shifted(run))
            if self.design.kinds:
                alike = Events.of(run.events.onsets, run.events.durations)
                events.add(slice(None), rows, self._shifted(replace(run, events=alike)))
        trials.finish()
        events.finish()
        few = np.zeros_like(self.sample)
        few[np.flatnonzero(self.sample)[:: self.sample.sum() // SMALL_SAMPLE + 1]] = True
        likelihood = in_threads(partial(self._sample_evidence, few=few), range(len(SPECTRA)))
        spectra = shortlist_spectra(np.array(likelihood))
        if any(run.confounds.size for run in self.runs):
            spectra = np.append(spectra, CONFOUNDED)
        return Survey(np.maximum(trials.strength(), events.strength()), spectra, events.alignment())

    def _find_nuisance(self, run: StagedRun, strength: Array) -> None:
        regressors = self._regressors(run, ONLY_CANONICAL)[0]
        decoys = self._regressors(replace(run, events=midway(run.events)), ONLY_CANONICAL)[0]
        rows, own = run.rows(self.sample & run.varies), strength[run.varies[self.sample]]
        spectrum = self.nuisance[run.path].spectrum
        self.nuisance[run.path] = find_nuisance(run, spectrum, rows, own, regressors, decoys)

    def model_noise(self, survey: Survey) -> tuple[Array, ShiftScan]:
        """Find each run's nuisance. Returns each voxel's spectrum, and its fit at each shift."""
        scan, shortlist = ShiftScan(len(self.varies), self.volumes), survey.spectra
        evidence = [Evidence(len(self.varies), 1, self.means) for _ in shortlist]
        in_threads(partial(self._find_nuisance, strength=survey.strength), self.runs)

        def add(trials: ShiftedTrials, voxels: slice, rows: Array) -> None:
            scan.add(voxels, rows, trials)
            squares = np.square(rows)
            for sums in evidence:
                sums.add(voxels, rows, squares)

        def likelihoods(voxels: slice) -> list[Array]:
            return [over_spreads(sums.fit(voxels)) for sums in evidence]

        for run in self._each("modelling the noise"):
            decompose = partial(self._decompose, run, self._regressors(run, ONLY_CANONICAL))
            for sums, decomposition in zip(evidence, in_threads(decompose, shortlist), strict=True):
                sums.begin_run(decomposition, run.freedom)
            run.over_blocks(partial(add, self._shifted(run)))
        scan.finish()
        likelihood = np.hstack(in_threads(likelihoods, _spans(len(self.varies))))
        spectra = np.full(len(self.varies), -1)
        spectra[self.varies] = shortlist[choose_spectra(likelihood[:, self.varies])]
        return spectra, scan

    def choose(self, spectra: Array, scan: ShiftScan) -> tuple[Choices, list[Alignment]]:
        """Each voxel's shape, spread and means, and how well each run is aligned."""
        members = {s: np.flatnonzero(spectra == s) for s in np.unique(spectra[self.varies])}
        evidence = {
            s: Evidence(len(own), len(ALL_SHAPES), self.means) for s, own in members.items()
        }

        def begin(run: StagedRun, regressors: Array, spectrum: int) -> None:
            decomposition = self._decompose(run, regressors, spectrum)
            decomposition.solver().save(_solver_file(run, spectrum))
            evidence[spectrum].begin_run(decomposition, run.freedom)

        def add(trials: ShiftedTrials, voxels: slice, rows: Array) -> Array:
            """Returns these voxels' part of the run's mean course."""
            for spectrum, sums in evidence.items():
                start, stop = np.searchsorted(members[spectrum], [voxels.start, voxels.stop])
                if (own := rows[spectra[voxels] == spectrum]).size:
                    sums.add(slice(start, stop), own, np.square(own))
            return scan.course(voxels, rows, trials)

        alignments = []
        for run in self._each("choosing response shapes"):
            in_threads(partial(begin, run, self._regressors(run, ALL_SHAPES)), evidence)
            trials = self._shifted(run)
            course = np.sum(run.over_blocks(partial(add, trials)), axis=0)
            alignments.append(run_alignment(course, trials))
        prior = Prevalence.learn(
            [sums.fit(self.sample[members[s]]) for s, sums in evidence.items()]
        )
        choices = Choices.empty(len(spectra), self.means)

        def record(spectrum: int, span: slice) -> None:
            choices.settle(members[spectrum][span], evidence[spectrum].fit(span), prior)

        for spectrum, own in members.items():
            in_threads(partial(record, spectrum), _spans(len(own)))
        return choices, alignments

    def _run_responses(self, run: StagedRun, spectra: Array, choices: Choices) -> Array:
        trials = run.events.is_trial
        values = np.zeros((len(spectra), trials.sum()), np.float32)
        solvers = {s: Solver.load(_solver_file(run, s)) for s in np.unique(spectra[self.varies])}

        def solve(voxels: slice, rows: Array) -> None:
            for spectrum, solver in solvers.items():
                alike = (spectra[voxels] == spectrum) & run.varies[voxels]
                for shape in np.unique(choices.shape[voxels][alike]):
                    own = np.flatnonzero(alike & (choices.shape[voxels] == shape))
                    at = own + voxels.start
                    means, spreads = choices.means[at], choices.spread[at]
                    values[at] = solver.deviations(shape, rows[own], means, spreads)[:, trials]

        run.over_blocks(solve)
        values += choices.means[:, :1]
        return values.T

    def responses(self, spectra: Array, choices: Choices) -> Iterator[Array]:
        """Each run's responses (trials, voxels). A voxel that is flat in a run has its mean."""
        for run in self._each("estimating responses"):
            yield self._run_responses(run, spectra, choices)
