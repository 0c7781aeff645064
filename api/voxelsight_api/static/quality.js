// The quality of responses that were estimated from runs.

import { h, table } from "./elements.js";

const count = (number) => number.toLocaleString("en");
const spread = ({ low, median, high }, scale, digits, unit) =>
  `${(scale * median).toFixed(digits)}${unit} (${(scale * low).toFixed(digits)} to ${(scale * high).toFixed(digits)})`;

function runRow(run) {
  const unsteady = run.unsteady_volumes ? `, ${run.unsteady_volumes} not steady` : "";
  const motion = run.motion ? `${run.motion.mean.toFixed(2)} mm, at most ${run.motion.largest.toFixed(2)}` : "not known";
  const shift = run.shift ? `move by ${run.shift} s` : "no sign of a shift";
  return [run.name, `${run.trials} trials`, `${run.volumes} of ${run.tr} s${unsteady}`, motion, shift];
}

export function qualitySection(quality) {
  const { variance_explained: explained, delay, reliability } = quality;
  const facts = [
    ["Units", quality.units],
    ["Responding", `${count(quality.responding_voxels)} of ${count(quality.voxels)} voxels`],
    explained && ["Variance explained", spread(explained, 100, 1, " %")],
    delay && ["Delay to the peak", spread(delay, 1, 1, " s")],
    reliability && ["Reliability", `r = ${spread(reliability.r, 1, 2, "")}, from ${count(reliability.stimuli)} stimuli`],
  ];
  return [
    h("h2", { id: "quality" }, "Quality of the responses"),
    h("p", {}, "Figures over voxels are medians, with the 5th to 95th percentile."),
    table(null, facts.filter(Boolean)),
    h("p", {}, h("img", { alt: "Delay map", src: `data:image/png;base64,${quality.delay_map}` })),
    table(["Run", "Trials", "Volumes", "Mean motion", "Onsets"], quality.runs.map(runRow)),
  ];
}
