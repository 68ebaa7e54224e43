// One run: its timeline, followed live, and a control that steps back through it.

import { coalesced, follow, get, runPath, sleep, withQuery } from "./api.js";
import { alertOf, badge, fill, html } from "./dom.js";
import { count, dateTime, micros, shortId } from "./format.js";
import { livePanel, receiptPanel, statePanel } from "./panels.js";
import { laneNames, lanes } from "./steps.js";
import { Timeline } from "./timeline.js";

const MAX_STEPS = 50_000;
const REDRAW_MS = 60;

const isUnfinished = (run) => ["pending", "running"].includes(run.status);

function ifGone(error) {
  if (error.status === 404) throw error;
}

export async function showRun(main, runId, parameters, signal) {
  // A run that has since been deleted can still be opened from a moment at which it stood.
  const run = await get(runPath(runId), {}, signal).catch(async (error) => {
    if (error.status !== 404 || !parameters.at) throw error;
    parameters.deleted = "true";
    return get(runPath(runId), { at: parameters.at }, signal);
  });
  document.title = `${shortId(runId)} · threadlog`;
  const view = new RunView(run, parameters, signal);
  fill(main, view.elements);
  await view.follow();
}

class RunView {
  constructor(run, parameters, signal) {
    Object.assign(this, { run, parameters, signal });
    this.items = [];
    // The index of the step that is being looked at, or null for the present.
    this.pinned = null;
    this.connection = "loading";
    this.loadState = coalesced(() => this.fetchState());
    this.redraw = coalesced(async () => {
      this.draw();
      await sleep(REDRAW_MS);
    });
    this.elements = this.build();
  }

  get current() {
    return this.pinned ?? this.items.length - 1;
  }

  build() {
    const { run } = this;
    const button = (label, onclick, name) => html("button", { onclick, "aria-label": name }, label);
    const oninput = ({ target }) => this.pin(target.valueAsNumber);
    this.slider = html("input", { type: "range", min: 0, max: 0, "aria-label": "Step in time", oninput });
    this.back = button("←", () => this.pin(this.current - 1), "Step back");
    this.forward = button("→", () => this.pin(this.current + 1), "Step forward");
    this.latest = button("Latest", () => this.pin(Infinity));
    const onclick = ({ clientX }) => {
      const { left, width } = this.laneBox.firstChild.getBoundingClientRect();
      this.pin(Math.round(((clientX - left) / width) * (this.items.length - 1)));
    };
    this.laneBox = html("div", { onclick });
    [this.panels, this.liveBadge] = [html("div", { class: "stack" }), html("span")];
    this.caption = html("p", { class: "caption", role: "status" }, "Loading…");
    this.timeline = new Timeline(this.items, (index) => this.pin(index));
    const isActive = isUnfinished(run);
    return [
      html("nav", { class: "crumbs" }, html("a", { href: "#/" }, "Runs"), " / ", html("code", {}, run.run_id)),
      html("h1", {}, html("bdi", {}, run.first_human_message?.slice(0, 300) || shortId(run.run_id)), this.liveBadge),
      html(
        "section",
        { class: "card travel", "aria-label": "Time travel" },
        [laneNames(), this.laneBox],
        [html("span"), this.slider],
        html("div", { class: "controls" }, this.caption, this.back, this.forward, this.latest),
      ),
      html(
        "div",
        { class: "columns" },
        html(
          "section",
          { class: "card", "aria-label": "Timeline" },
          html("header", {}, html("h2", {}, "Timeline"), this.toggle("routine"), this.toggle("deleted")),
          this.timeline.element,
        ),
        html("aside", { class: "stack" }, this.panels, isActive && livePanel(run.run_id, this.signal)),
      ),
    ];
  }

  toggle(name) {
    const onchange = ({ target }) => (location.hash = this.address({ [name]: target.checked && "true" }));
    const box = html("input", { type: "checkbox", checked: Boolean(this.parameters[name]), onchange });
    return html("label", { class: "muted" }, box, `Show ${name}`);
  }

  address(changes = {}) {
    const at = this.pinned === null ? "" : this.items[this.pinned].seq;
    return withQuery(`#/runs/${encodeURIComponent(this.run.run_id)}`, { ...this.parameters, at, ...changes });
  }

  async follow() {
    const { routine, deleted } = this.parameters;
    const url = withQuery(`${runPath(this.run.run_id)}/history/stream`, { routine, deleted });
    for await (const { event, data } of follow(url, this.signal)) {
      if (event !== "item") {
        this.setConnection({ caught_up: "live", unavailable: "reconnecting", end: "ended" }[event]);
      } else if (this.items.length < MAX_STEPS) {
        this.items.push(data);
      } else {
        const message = `Only the first ${count(MAX_STEPS)} steps are shown. threadlog history prints them all.`;
        this.timeline.element.before(alertOf({ message }));
        this.setConnection("ended");
        break;
      }
      if (this.connection === "loading") continue;
      this.redraw();
      if (this.pinned === null) this.loadState();
    }
    // The stream also ends when the run is deleted or erased, and its text must then leave the screen.
    const probe = runPath(this.run.run_id) + (deleted ? "/history?limit=1" : "");
    if (isUnfinished(this.run)) await get(probe, {}, this.signal).catch(ifGone);
  }

  setConnection(connection) {
    const { at } = this.parameters;
    if (this.connection === "loading" && connection === "reconnecting") return;
    if (this.connection === "loading") {
      const isPast = (item) => (/^\d+$/.test(at) ? item.seq <= Number(at) : micros(item.at) <= micros(at));
      // A finished run is read from its start.
      this.pin(at ? this.items.findLastIndex(isPast) : Infinity, Boolean(at) || isUnfinished(this.run));
    }
    this.connection = connection;
    fill(this.liveBadge, connection !== "ended" && badge(connection === "live" ? "running" : "timeout", connection));
  }

  pin(index, shouldReveal = true) {
    this.pinned = index >= this.items.length - 1 ? null : Math.max(index, 0);
    this.shouldReveal = shouldReveal;
    this.slider.value = this.current;
    this.redraw();
    this.loadState();
  }

  draw() {
    const { items, current, pinned } = this;
    if (!items.length) return;
    Object.assign(this.slider, { max: items.length - 1, value: current });
    fill(this.laneBox, lanes(items, current));
    this.timeline.update(pinned);
    if (this.shouldReveal) this.timeline.reveal(current);
    this.shouldReveal = false;
    const { seq, at } = items[current];
    const place = `step ${count(current + 1)} of ${count(items.length)}, seq ${seq}, ${dateTime(at)}`;
    fill(this.caption, html("strong", {}, pinned === null ? "Latest: " : "Looking back: "), place);
    this.back.disabled = current === 0;
    this.forward.disabled = this.latest.disabled = pinned === null;
  }

  // The server replays the thread up to the step, so this is what the log held then, not a guess from the steps.
  async fetchState() {
    const { pinned, signal } = this;
    const at = pinned === null ? "" : this.items[pinned].seq;
    const panels = await get(runPath(this.run.run_id), { at }, signal).then(
      (run) => [statePanel(run, at ? `State at seq ${at}` : "State now"), receiptPanel(run)],
      alertOf,
    );
    if (signal.aborted) return;
    history.replaceState(null, "", this.address());
    if (pinned === this.pinned) fill(this.panels, panels);
    await sleep(4 * REDRAW_MS);
  }
}
