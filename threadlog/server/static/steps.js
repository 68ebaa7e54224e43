// A run's history items: as rows of the timeline, and as marks in lanes above it.

import { html, svg, toneOf } from "./dom.js";
import { clock, count, duration } from "./format.js";

const LANES = ["Owner", "Model", "Tools", "Checkpoints", "Outcome"];
const LANE_HEIGHT = 24;
const OWNER_TONES = ["accent", "plum", "teal"];
const MAX_DETAIL_CHARS = 200_000;
const MARK_PLACES = 240;
const TAKEOVER = "lease.taken_over";
// The row's label already says this much.
const SAID_BY_LABEL = /^(user:|model:|tool:?|checkpoint|effect|receipt|status) /;

function sortOf({ kind, event_type, details }) {
  if (kind === "write.refused") return { label: "Refused", tone: "bad", lane: "Outcome" };
  if (kind === "delivery.recorded") {
    return { label: "Receipt", tone: details.satisfied ? "good" : "bad", lane: "Outcome" };
  }
  if (kind === TAKEOVER) return { label: "Takeover", tone: "plum" };
  if (kind === "run.status" && details.status !== "running") {
    return { label: "Outcome", tone: toneOf(details.status), lane: "Outcome" };
  }
  if (kind.startsWith("checkpoint")) return { label: "Checkpoint", tone: "idle", lane: "Checkpoints" };
  if (kind.startsWith("effect.")) return { label: "Effect", tone: "warn", lane: "Tools" };
  if (kind !== "journal.entry") return { label: "Run", tone: "idle" };
  const failed = event_type.endsWith(".error") && "bad";
  if (event_type.includes("tool.")) return { label: "Tool", tone: failed || "teal", lane: "Tools" };
  if (event_type === "llm.human.input") return { label: "User", tone: "live" };
  if (event_type.startsWith("llm.")) return { label: "Model", tone: failed || "accent", lane: "Model" };
  return { label: "Journal", tone: failed || "idle" };
}

function costOf({ details: { metadata } }) {
  const [tokens, latency] = [metadata?.usage?.total_tokens, metadata?.latency_ms];
  const parts = [Number.isFinite(tokens) && `${count(tokens)} tokens`, Number.isFinite(latency) && duration(latency)];
  return parts.filter(Boolean).join(" · ");
}

export function stepRow(item, onPick) {
  const { label, tone } = sortOf(item);
  const ontoggle = ({ target }) => target.children.length === 1 && target.append(detailsOf(item, onPick));
  const text = ["Run", "Journal"].includes(label) ? item.summary : item.summary.replace(SAID_BY_LABEL, "");
  const summary = html(
    "summary",
    {},
    html("time", { datetime: item.at }, clock(item.at)),
    html("span", { class: "label" }, label),
    html("bdi", { class: "text" }, item.deleted && html("span", { class: "tag" }, item.deleted), text),
    html("span", { class: "muted cost" }, costOf(item)),
  );
  return html("li", { class: tone, "data-sort": label }, html("details", { ontoggle }, summary));
}

function detailsOf(item, onPick) {
  const text = JSON.stringify(item.details, null, 2);
  const cut = text.length > MAX_DETAIL_CHARS ? `\n… ${count(text.length - MAX_DETAIL_CHARS)} more characters` : "";
  return html(
    "div",
    { class: "details" },
    html(
      "p",
      { class: "muted" },
      `seq ${item.seq} · ${item.event_type ?? item.kind} · ${item.owner ?? "no owner"}`,
      html("button", { onclick: onPick }, "Go back to here"),
    ),
    html("pre", {}, text.slice(0, MAX_DETAIL_CHARS) + cut),
  );
}

export const laneNames = () => html("div", { class: "lane-names" }, LANES.map((name) => html("span", {}, name)));

// Steps are spaced evenly, not by time, so that each stands over its place on the slider.
export function lanes(items, current) {
  const share = (index) => Math.min(Math.max(index / Math.max(items.length - 1, 1), 0), 1) * 100;
  const x = (index) => `${share(index)}%`;
  const y = (lane) => (LANES.indexOf(lane) + 0.5) * LANE_HEIGHT;
  const rules = LANES.slice(1).map((lane) => svg("line", { x1: 0, x2: "100%", y1: y(lane), y2: y(lane) }));
  const owners = tenures(items).map(({ owner, first, last }, turn) =>
    svg(
      "svg",
      { class: `owner ${OWNER_TONES[turn % 3]}`, x: x(first), width: `${share(last + 0.9) - share(first)}%`, height: 22 },
      svg("title", {}, owner),
      svg("rect", { width: "100%", height: "100%", rx: 5 }),
      svg("text", { x: 8, y: 15 }, owner),
    ),
  );
  const marks = marksOf(items).map(({ index, tone, lane }) => {
    const look = { class: index > current ? `${tone} later` : tone, r: items.length > 150 ? 3 : 5.5 };
    return svg("circle", { ...look, cx: x(index), cy: y(lane) }, svg("title", {}, items[index].summary));
  });
  const height = LANES.length * LANE_HEIGHT;
  const needle = svg("line", { class: "needle", x1: x(current), x2: x(current), y1: 0, y2: height + 8 });
  return svg("svg", { class: "lanes", height }, rules, owners, needle, marks);
}

// Of the steps that would cover each other only one is drawn, and a failure wins.
function marksOf(items) {
  const marks = new Map();
  items.forEach((item, index) => {
    const { tone, lane } = sortOf(item);
    const place = `${lane} ${Math.floor((index * MARK_PLACES) / items.length)}`;
    if (lane && marks.get(place)?.tone !== "bad") marks.set(place, { index, tone, lane });
  });
  return [...marks.values()];
}

function tenures(items) {
  const found = [];
  items.forEach(({ owner, kind }, index) => {
    const open = found.at(-1);
    if (kind === "write.refused" || (open && open.owner === owner && kind !== TAKEOVER)) {
      if (open) open.last = index;
    } else found.push({ owner, first: index, last: index });
  });
  return found.filter(({ owner }) => owner);
}
