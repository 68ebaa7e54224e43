// What stands beside a run's timeline: its state, its receipt and its live output.

import { follow, runPath, withQuery } from "./api.js";
import { badge, card, html } from "./dom.js";
import { bytes, count, dateTime, durationOf, shortId } from "./format.js";

const LIVE_CHARS = 4000;

export function statePanel(run, title) {
  const facts = {
    Status: badge(run.status),
    Owner: run.owner_worker_id,
    "Lease until": !run.finished_at && run.lease_expires_at && dateTime(run.lease_expires_at),
    Takeovers: run.takeovers && count(run.takeovers),
    Graph: run.assistant_id,
    User: run.user_id,
    Thread: html("a", { href: withQuery("#/", { thread_id: run.thread_id }) }, shortId(run.thread_id)),
    Admitted: dateTime(run.created_at),
    Took: durationOf(run),
    "Model calls": count(run.llm_call_count),
    Tokens: `${count(run.total_input_tokens)} in, ${count(run.total_output_tokens)} out`,
    Cancel: run.cancel_action,
    Reason: run.stop_reason,
    Error: run.error,
  };
  const rows = Object.entries(facts).filter(([, value]) => value);
  const list = html("dl", {}, rows.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
  return card(title, { "aria-label": "State" }, list);
}

export function receiptPanel({ receipt, delivery }) {
  const files = new Map(receipt?.files.map((file) => [file.path, file]));
  const presented = new Set(receipt?.presented);
  const paths = [...new Set([...files.keys(), ...presented])];
  const row = (path) => {
    const { size, sha256 } = files.get(path) ?? {};
    const notes = [presented.has(path) ? "presented" : "not presented", size != null && bytes(size)];
    return html(
      "li",
      {},
      html("bdi", {}, path),
      html("span", { class: "muted" }, notes.filter(Boolean).join(" · ")),
      sha256 && html("code", { class: "muted", title: sha256 }, `sha256 ${sha256}`),
    );
  };
  const verdict = receipt ? `${receipt.satisfied ? "Satisfied" : "Not satisfied"}, at seq ${receipt.receipt_seq}` : "No receipt";
  return card(
    "Receipt",
    {},
    html("p", { class: "verdict" }, badge(delivery), html("span", { class: "muted" }, verdict)),
    receipt && (paths.length ? html("ul", { class: "files" }, paths.map(row)) : html("p", {}, "The run owed no file.")),
  );
}

// Appears with the model's first token. Frames are only a view, so a failure here just ends the panel.
export function livePanel(runId, signal) {
  const output = html("pre");
  const panel = card("Live output", { hidden: true }, output);
  const show = async () => {
    let messageId;
    for await (const { id, event, data } of follow(`${runPath(runId)}/stream`, signal)) {
      const message = id && event === "messages" ? [data].flat()[0] : null;
      const text = !id && (event === "gap" || event === "cut") ? " […] " : textOf(message?.content);
      if (!text) continue;
      const before = message && message.id !== messageId && output.textContent ? "\n\n" : "";
      messageId = message?.id;
      output.textContent = (output.textContent + before + text).slice(-LIVE_CHARS);
      panel.hidden = false;
    }
  };
  show().catch(() => panel.remove());
  return panel;
}

function textOf(content) {
  if (Array.isArray(content)) return content.map((block) => textOf(block?.text ?? block)).join("");
  return typeof content === "string" ? content : "";
}
