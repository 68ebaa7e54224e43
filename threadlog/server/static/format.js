// Numbers and times for people.

const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (number) => number.toLocaleString("en");
export const compact = (number) => compactFormat.format(number);
export const dateTime = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");
export const clock = (time) => new Date(time).toISOString().slice(11, 23);
// A Date keeps only milliseconds, and several steps may share one.
export const micros = (time) => Date.parse(time) * 1000 + Number((time.match(/\.\d{3}(\d{1,3})/)?.[1] ?? "").padEnd(3, "0"));
export const shortId = (id) => (/^[0-9a-f-]{32,}$/.test(id) ? id.slice(0, 8) : id);
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60
    ? `${minutes} min ${Math.floor(ms / 1000) % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const durationOf = (run) =>
  run.finished_at && duration(new Date(run.finished_at) - new Date(run.started_at ?? run.created_at));

export const bytes = (size) => (size < 1000 ? `${size} B` : `${compact(size).replace("K", "k").replace("B", "G")}B`);
