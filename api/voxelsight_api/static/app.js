// Shows the view that the address names, and keeps it fresh.

import { SignedOut } from "./api.js";
import { h } from "./elements.js";
import { details, lists } from "./views.js";

const [main, nav, problem] = ["main", "nav", "#problem"].map((name) => document.querySelector(name));
let timer;
let turn = 0;

function say(message) {
  problem.hidden = !message;
  problem.textContent = message;
}

function askForToken() {
  const field = h("input", { type: "password", id: "token", required: true, ariaLabel: "Token", pattern: "\\s*[\\w\\-]+\\s*" });
  const form = h("form", {}, field, h("button", {}, "Sign in"));
  form.onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.token = field.value.trim();
    show();
  };
  const hint = "Paste a token. The first one is in the file named token, in the server's home folder.";
  main.replaceChildren(h("h1", {}, "Sign in"), h("p", {}, hint), form);
}

// Replaces only what changed, so that a refresh keeps the scroll, the selection and a click.
function update(parts) {
  parts.forEach((part, i) => {
    const old = main.children[i];
    if (!old) main.append(part);
    else if (!old.isEqualNode(part)) old.replaceWith(part);
  });
  while (main.children.length > parts.length) main.lastChild.remove();
}

async function show() {
  clearTimeout(timer);
  const mine = ++turn;
  if (location.hash.startsWith("#token=")) {
    sessionStorage.token = location.hash.slice(7);
    history.replaceState(null, "", "#jobs");
  }
  nav.hidden = !sessionStorage.token;
  if (nav.hidden) return askForToken();
  const [, name, id, cursor] = location.hash.match(/^#(\w+)(?:\/([\w-]+))?(?:\?(.*))?$/) ?? [];
  const page = Object.hasOwn(lists, name) ? name : "jobs";
  for (const entry of nav.querySelectorAll("a")) entry.ariaCurrent = entry.hash === `#${page}` ? "page" : null;
  let live = true;
  try {
    const view = await (id && details[page] ? details[page](id) : lists[page](cursor));
    if (mine !== turn) return;
    update(view.parts.filter(Boolean));
    live = view.live;
    say("");
  } catch (error) {
    if (mine !== turn) return;
    say(error instanceof TypeError ? "The server does not answer. Trying again." : error.message);
    if (error instanceof SignedOut) return signOut();
  }
  if (live) timer = setTimeout(show, 1000);
}

function signOut() {
  sessionStorage.clear();
  show();
}

document.querySelector("#sign-out").onclick = signOut;
addEventListener("hashchange", () => {
  main.replaceChildren();
  show();
});
show();
