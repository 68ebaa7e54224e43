// Shows the view that the address names, so that every state of the page has a link.

import { hasToken, send, setToken, sleep } from "./api.js";
import { alertOf, badge, card, field, fill, html } from "./dom.js";
import { showRun } from "./run.js";
import { showRuns } from "./runs.js";

const HEALTH_MS = 10_000;
const main = document.querySelector("main");
let leaving = new AbortController();

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [path, query] = location.hash.slice(1).split("?");
  const parameters = Object.fromEntries(new URLSearchParams(query));
  try {
    if (path.startsWith("/runs/")) await showRun(main, decodeURIComponent(path.slice(6)), parameters, signal);
    else await showRuns(main, parameters, signal);
  } catch (error) {
    if (signal.aborted) return;
    leaving.abort();
    fill(main, error.status === 401 ? tokenForm() : [alertOf(error), html("a", { href: "#/" }, "All runs")]);
  }
}

function tokenForm() {
  const input = html("input", { type: "password", required: true, pattern: "[!-~]+", autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value);
    route();
    showHealth();
  };
  return card(
    "Sign in",
    { class: "card sign-in" },
    hasToken() && alertOf({ message: "That token was not accepted." }),
    html("form", { onsubmit }, field("Token", input), html("button", { class: "primary" }, "Continue")),
  );
}

async function healthBadge() {
  try {
    const response = await send("health");
    if (response.status === 401) return null;
    const health = await response.json();
    const part = ["log", "projection"].find((name) => health[name].state !== "ok");
    return part ? badge("error", `${part} ${health[part].state.replace("_", " ")}`) : badge("ok", "healthy");
  } catch {
    return badge("error", "server unreachable");
  }
}

const showHealth = async () => fill(document.querySelector("#health"), await healthBadge());

addEventListener("hashchange", route);
route();
for (;;) {
  await showHealth();
  await sleep(HEALTH_MS);
}
