// Each view gives its page's elements, and says whether they can still change.

import { call, events, file, get, link } from "./api.js";
import { h, table } from "./elements.js";
import { qualitySection } from "./quality.js";

const unfinished = (job) => ["queued", "running"].includes(job.state);
const when = (time) => new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "short" });
const notice = (text) => h("p", { className: "notice" }, text);
const named = (job, page) => [h("a", { href: `#${page}/${job.id}` }, job.name), h("small", {}, job.id)];

function status(job) {
  const bar = (job.state === "running" || (unfinished(job) && job.progress > 0)) && h("progress", { value: job.progress });
  const message = h("small", {}, job.message.split("\n")[0]);
  return [h("span", { className: `state ${job.state}` }, job.state), bar, message];
}

const jobRow = (job) => [named(job, "jobs"), [job.kind, h("small", {}, when(job.created))], status(job)];

function listing(title, path, empty, columns, row) {
  return async (cursor) => {
    const page = await get(path + (cursor ? `?cursor=${encodeURIComponent(cursor)}` : ""));
    const older = page.next && h("p", {}, h("a", { href: `#${path}?${page.next}` }, "Older"));
    return { live: true, parts: [h("h1", {}, title), table(columns, page.items.map(row), empty), older] };
  };
}

const made = (title, path, page, empty) =>
  listing(title, path, empty, ["Name", "Made by", "Finished"], (job) => [named(job, page), job.kind, when(job.finished)]);

function curve(name, points) {
  const values = points.map(([, value]) => value);
  const low = Math.min(...values);
  const span = Math.max(...values) - low || 1;
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  line.setAttribute("points", points.map(([x, y]) => `${200 * x},${78 - (76 * (y - low)) / span}`).join(" "));
  svg.append(line);
  return h("figure", {}, svg, `${name}: ${values.at(-1).toPrecision(3)}`);
}

function training(history) {
  const curves = new Map();
  for (const { data } of history) {
    for (const [name, value] of Object.entries(data.values ?? {})) {
      if (value !== null) curves.set(name, [...(curves.get(name) ?? []), [data.fraction, value]]);
    }
  }
  const sample = history.findLast((event) => event.type === "sample");
  return [
    ...(curves.size ? [h("h2", {}, "Losses"), ...[...curves].map((entry) => curve(...entry))] : []),
    sample && h("h2", {}, "Latest samples, under their originals"),
    sample && h("img", { alt: "Samples", src: `data:image/jpeg;base64,${sample.data.jpeg}` }),
  ];
}

async function job(id) {
  const large = (await get(`jobs/${id}`)).inputs.reports?.length > 20; // a study of thousands of steps
  const steps = await get(`jobs/${id}/steps${large ? "?state=running" : ""}`);
  const own = steps.at(-1);
  const history = await events(own.id);
  const running = steps.find((step) => step.state === "running" && step !== own);
  const lines = history
    .filter(({ type, data }) => type !== "sample" && !Object.keys(data.values ?? {}).length)
    .map(({ time, data }) => `${when(time)}  ${[data.state, data.message, data.text].filter(Boolean).join(": ")}`);
  const cancel = h("button", { id: "cancel" }, "Cancel");
  cancel.onclick = () => confirm("Cancel this job? Submitting it again resumes it.") &&
    call(`jobs/${own.id}/cancel`, { method: "POST" }).catch((error) => alert(error.message));
  const page = own.state === "succeeded" && own.makes !== "model" && (own.makes === "result" ? "results" : "datasets");
  const parts = [
    h("h1", {}, own.name, h("small", {}, `${own.kind}, ${own.id}`)),
    h("div", { id: "status" }, status(own)),
    own.error && notice(own.error.message),
    h("p", {}, unfinished(own) && cancel, page && h("a", { id: "open", href: `#${page}/${own.id}` }, `Open the ${own.makes}`)),
    ...training(running ? await events(running.id) : history),
    steps.length > 1 && h("h2", {}, large ? "Steps under way" : "Steps before it"),
    steps.length > 1 && table(["Name", "Step", "State"], steps.slice(0, -1).map(jobRow)),
    h("h2", {}, "Log"),
    h("pre", {}, lines.join("\n")),
    h("h2", {}, "Options"),
    h("pre", {}, JSON.stringify(own.options, null, 1)),
  ];
  return { live: unfinished(own), parts };
}

function fact(value) {
  if (Array.isArray(value)) return value.map(fact).join(", ");
  if (value && typeof value === "object") return Object.entries(value).map(([key, inner]) => `${key} ${fact(inner)}`).join("; ");
  return String(value ?? "none");
}

async function contactSheet(found) {
  const src = await link(found, "preview.png");
  return [h("h2", {}, "Which image goes with which row"), h("img", { alt: "Contact sheet", src })];
}

async function dataset(id) {
  const found = await get(`jobs/${id}`);
  const { warnings = [], notes = [], files = [], quality, dropped_voxels, ...facts } = found.summary;
  const rows = Object.entries({ ...facts, files: files.map((source) => source.name) });
  const parts = [
    h("h1", {}, found.name, h("small", {}, found.id)),
    ...[...warnings, ...notes].map(notice),
    ...(quality ? qualitySection(quality) : []),
    ...(found.makes === "estimate" ? [] : await contactSheet(found)),
    h("h2", {}, "What was understood"),
    table(null, rows.map(([name, value]) => [name.replaceAll("_", " "), fact(value) || "none"])),
  ];
  return { live: false, parts };
}

async function result(id) {
  const found = await get(`results/${id}`);
  const paths = Object.keys(await get(`results/${found.id}/files`));
  const parts = [h("h1", {}, found.name, h("small", {}, `voxelsight results download ${found.id} --out DIR`))];
  if (paths.includes("report.html")) {
    parts.push(h("iframe", { sandbox: "", title: "Report", srcdoc: await (await file(found, "report.html")).text() }));
  } else {
    const pictures = paths.filter((path) => path.endsWith(".png")).slice(0, 100);
    const sources = await Promise.all(pictures.map((path) => link(found, path.split("/").map(encodeURIComponent).join("/"))));
    parts.push(...pictures.map((path, i) => h("figure", {}, h("img", { alt: "", src: sources[i], width: 128 }), h("small", {}, path))));
  }
  return { live: false, parts };
}

async function workers() {
  const doing = (worker) => (worker.job ? h("a", { href: `#jobs/${worker.job}` }, worker.job) : worker.busy ? "another project's job" : "idle");
  const device = (worker) => (worker.problem ? `${worker.device}. ${worker.problem}` : worker.device);
  const rows = (await get("workers")).map((worker) => [worker.id, device(worker), worker.queues.join(", "), doing(worker)]);
  const empty = "No worker is running, so jobs will wait. Start one with: voxelsight worker";
  return { live: true, parts: [h("h1", {}, "Workers"), table(["Name", "Device", "Queues", "Job"], rows, empty)] };
}

export const lists = {
  jobs: listing("Jobs", "jobs", "No jobs yet. Try: voxelsight demo", ["Name", "Step", "State"], jobRow),
  datasets: made("Datasets", "datasets", "datasets", "No datasets yet. Import one with: voxelsight inspect FILE"),
  models: made("Models", "models", "jobs", "No models yet. Train some with: voxelsight run FILE"),
  results: made("Results", "results", "results", "No results yet. Make one with: voxelsight run FILE"),
  workers,
};
export const details = { jobs: job, datasets: dataset, results: result };
