// The token stays in this tab and travels only as a header, so no other site can use it.

export class SignedOut extends Error {}

export async function call(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.token ?? ""}`, ...options.headers };
  const response = await fetch(`v1/${path}`, { ...options, headers });
  if (response.status === 401) throw new SignedOut("That token is wrong, or was revoked.");
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

export const get = async (path) => (await call(path)).json();

const seen = new Map();

// A job's events so far. Only the new ones are fetched.
export async function events(id) {
  const known = seen.get(id) ?? [];
  const headers = { "Last-Event-ID": known.at(-1)?.id ?? 0 };
  const lines = (await (await call(`jobs/${id}/events?follow=false`, { headers })).text()).split("\n");
  const fresh = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
  seen.set(id, [...known, ...fresh]);
  return seen.get(id);
}

export const file = (job, path) => call(`${job.makes}s/${job.id}/files/${path}`);

export const link = async (job, path) => URL.createObjectURL(await (await file(job, path)).blob());
