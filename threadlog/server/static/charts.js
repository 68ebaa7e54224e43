// The three charts over the list of runs: stacked bars, one for each bucket of time.

import { card, html, svg, toneOf } from "./dom.js";
import { compact, count, dateTime, sum } from "./format.js";

const OUTCOMES = ["success", "error", "timeout", "interrupted", "running", "pending"];
const DELIVERIES = ["delivered", "undelivered", "unproven", "pending"];

export function charts(stats) {
  const series = (name, tone, valueOf) => {
    const values = stats.buckets.map((bucket) => valueOf(bucket) ?? 0);
    return { name, tone, values, total: sum(values) };
  };
  const tokens = [
    series("input", "accent", (bucket) => bucket.input_tokens),
    series("output", "teal", (bucket) => bucket.output_tokens),
  ];
  const outcomes = OUTCOMES.map((name) => series(name, toneOf(name), (bucket) => bucket.outcomes[name]));
  const deliveries = DELIVERIES.map((name) => series(name, toneOf(name), (bucket) => bucket.deliveries[name]));
  const [runs, settled] = [totalOf(outcomes), totalOf(deliveries.slice(0, 3))];
  const rate = settled ? `${Math.floor((100 * deliveries[0].total) / settled)}%` : "–";
  return [
    chart("Tokens", compact(totalOf(tokens)), "used", tokens, stats),
    chart("Outcomes", count(runs), runs === 1 ? "run" : "runs", outcomes, stats),
    chart("Delivery", rate, `of ${count(settled)} settled`, deliveries, stats),
  ];
}

const totalOf = (stack) => sum(stack.map((series) => series.total));

function chart(title, figure, unit, stack, { buckets, bucket_seconds, window }) {
  const shown = stack.filter((series) => series.total);
  const peak = Math.max(...buckets.map((_, index) => sum(shown.map((series) => series.values[index]))));
  const tick = ({ start }) => dateTime(start).slice(...(bucket_seconds > 3600 ? [5, 10] : [11, 16]));
  const bars = buckets.map((bucket, index) => bar(bucket, index, shown, peak));
  return card(
    title,
    {},
    html("p", { class: "figure" }, html("strong", {}, figure), ` ${unit}`),
    html("div", { class: "axis" }, html("span", {}, `over ${window}`), peak ? `peak ${compact(peak)}` : "nothing"),
    svg("svg", { class: "bars", viewBox: `0 0 ${buckets.length} 1`, preserveAspectRatio: "none" }, bars),
    html("div", { class: "axis" }, [0, buckets.length >> 1, -1].map((at) => html("span", {}, tick(buckets.at(at))))),
    html(
      "ul",
      { class: "legend" },
      shown.map(({ name, tone, total }) => html("li", { class: tone }, `${name} `, html("b", {}, compact(total)))),
    ),
  );
}

function bar(bucket, index, stack, peak) {
  const present = stack.filter((series) => series.values[index]);
  let top = 1;
  const parts = present.map(({ tone, values }) => {
    const height = values[index] / peak;
    top -= height;
    return svg("rect", { class: tone, x: index + 0.14, y: top, width: 0.72, height });
  });
  const lines = present.map(({ name, values }) => `${name}: ${count(values[index])}`);
  return svg(
    "g",
    {},
    svg("title", {}, [`From ${dateTime(bucket.start)}`, ...lines].join("\n")),
    svg("rect", { class: "slot", x: index, y: 0, width: 1, height: 1 }),
    parts,
  );
}
