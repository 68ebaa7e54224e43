// The list of runs, with its filters and charts.

import { get, sleep, withQuery } from "./api.js";
import { charts } from "./charts.js";
import { alertOf, badge, field, fill, html } from "./dom.js";
import { count, dateTime, durationOf, shortId } from "./format.js";

const PAGE_RUNS = 50;
const REFRESH_MS = 3000;
const FILTERS = [
  { name: "q", label: "Search", hint: "Id, message or error" },
  { name: "status", label: "Status", options: ["pending", "running", "success", "error", "timeout", "interrupted"] },
  { name: "delivery", label: "Delivery", options: ["pending", "delivered", "undelivered", "unproven"] },
  { name: "assistant_id", label: "Graph" },
  { name: "user_id", label: "User" },
  { name: "thread_id", label: "Thread" },
  { name: "window", label: "Charts", options: ["1h", "24h", "7d", "30d", "90d"], hint: "auto" },
  { name: "at", label: "As of", hint: "now, 14:05, 2h ago" },
];
const COLUMNS = ["Run", "Status", "Delivery", "Graph", "User", "Thread", "Tokens", "Took", "Admitted"];

export async function showRuns(main, parameters, signal) {
  document.title = "Runs · threadlog";
  // The form outlives a change of filter, so that the keyboard's focus stays where it is.
  if (!main.querySelector("form.filters")) fill(main, filterForm(), html("div", { class: "results" }));
  const [form, results] = main.children;
  for (const { name } of FILTERS) form.elements[name].value = parameters[name] ?? "";
  results.setAttribute("aria-busy", true);
  let shown;
  do {
    try {
      const found = await load(parameters, signal);
      const state = JSON.stringify([found.stats.buckets, found.page]);
      if (state !== shown) fill(results, render(found, parameters));
      shown = state;
    } catch (error) {
      if (signal.aborted || error.status === 401) throw error;
      fill(results, alertOf(error));
      shown = null;
    }
    results.removeAttribute("aria-busy");
    do await sleep(REFRESH_MS);
    while (document.hidden && !signal.aborted);
  } while (!parameters.at && !signal.aborted);
}

async function load({ window, cursor, ...filters }, signal) {
  const stats = await get("api/stats", { ...filters, window }, signal);
  // "2h ago" moves on, so the list and its links take the moment that the charts were given.
  const at = filters.at && stats.as_of;
  return { stats, at, page: await get("api/runs", { ...filters, at, cursor, limit: PAGE_RUNS }, signal) };
}

function filterForm() {
  const apply = (event) => {
    event.preventDefault();
    location.hash = withQuery("/", Object.fromEntries(new FormData(event.currentTarget)));
  };
  const control = ({ name, hint, options }) =>
    options
      ? html("select", { name }, html("option", { value: "" }, hint ?? "any"), options.map((o) => html("option", {}, o)))
      : html("input", { name, placeholder: hint ?? "any", autocomplete: "off" });
  return html(
    "form",
    { class: "filters", role: "search", onchange: apply, onsubmit: apply },
    FILTERS.map((filter) => field(filter.label, control(filter))),
    html("button", { hidden: true }),
  );
}

function render({ stats, at, page }, parameters) {
  const link = (label, changes) => html("a", { href: withQuery("#/", { ...parameters, ...changes }) }, label);
  const isFiltered = FILTERS.some(({ name }) => name !== "window" && parameters[name]);
  const table = html(
    "table",
    {},
    html("thead", {}, html("tr", {}, COLUMNS.map((name) => html("th", { scope: "col" }, name)))),
    html("tbody", {}, page.items.map((run) => row(run, at))),
  );
  return [
    at && html("p", { class: "past" }, `The log as it stood at ${dateTime(at)}. `, link("Back to now", { at: "" })),
    page.items.length > 0 && html("div", { class: "charts" }, charts(stats)),
    html(
      "section",
      { class: "card runs", "aria-label": "Runs" },
      page.items.length ? table : html("p", { class: "empty" }, isFiltered ? "No run matches." : firstSteps()),
    ),
    html(
      "nav",
      { class: "pages" },
      parameters.cursor && link("Newest runs", { cursor: "" }),
      page.next_cursor && link("Older runs", { cursor: page.next_cursor, at }),
    ),
  ];
}

const firstSteps = () => [
  html("strong", {}, "No runs yet"),
  "They appear here as they start. To make a few, run ",
  html("code", {}, "threadlog demo"),
  " on this log.",
];

function row(run, at) {
  const href = withQuery(`#/runs/${encodeURIComponent(run.run_id)}`, { at });
  const cells = [
    [
      html("a", { href, class: "id" }, shortId(run.run_id)),
      run.takeovers > 0 && html("span", { class: "tag" }, "taken over"),
      html("bdi", { class: "muted" }, run.first_human_message?.slice(0, 200)),
    ],
    badge(run.status),
    badge(run.delivery),
    run.assistant_id,
    run.user_id,
    html("a", { href: withQuery("#/", { thread_id: run.thread_id, at }) }, shortId(run.thread_id)),
    count(run.total_tokens),
    durationOf(run),
    dateTime(run.created_at),
  ];
  return html("tr", {}, cells.map((cell) => html("td", {}, cell)));
}
