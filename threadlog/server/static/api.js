// Requests to the server. Streams go through fetch, because EventSource cannot send a token.

const TOKEN = "threadlog.token";
const RETRY_MS = 1000;

export const setToken = (token) => sessionStorage.setItem(TOKEN, token);
export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const runPath = (runId) => `api/runs/${encodeURIComponent(runId)}`;

export function withQuery(path, parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return query ? `${path}?${query}` : path;
}

export function send(url, signal, headers = {}) {
  const credentials = hasToken() && { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` };
  return fetch(url, { signal, headers: { ...headers, ...credentials } });
}

async function request(url, signal, headers) {
  const response = await send(url, signal, headers);
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({ message: response.statusText }));
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = async (path, parameters, signal) => (await request(withQuery(path, parameters), signal)).json();

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function* messagesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, id, event, data] = block.match(/^(?:id: (.*)\n)?event: (.*)\ndata: (.*)$/) ?? [];
      if (event) yield { id, event, data: JSON.parse(data) };
    }
  }
}

const visibilityChange = () => new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));

// Messages until `end`. After a break it gives `unavailable`, then resumes from the last id.
// A hidden tab lets go of its streams, as a browser shares six connections to a server among all its tabs.
export async function* follow(url, signal) {
  let lastId = null;
  while (!signal.aborted) {
    while (document.hidden) await visibilityChange();
    const attempt = new AbortController();
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: attempt.signal });
    try {
      const headers = lastId ? { "Last-Event-ID": lastId } : {};
      const response = await request(url, AbortSignal.any([signal, attempt.signal]), headers);
      for await (const message of messagesOf(response)) {
        yield message;
        if (message.id) lastId = message.id;
        else if (message.event === "gap") lastId = message.data.latest_available_event_id;
        else if (message.event === "end") return;
      }
    } catch (error) {
      if (signal.aborted || error.status < 500) throw error;
      if (attempt.signal.aborted) continue;
    } finally {
      attempt.abort();
    }
    yield { event: "unavailable" };
    await sleep(RETRY_MS);
  }
}

// Runs `work` at once, or once more when the run in progress is done.
export function coalesced(work) {
  let [isRunning, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work();
      }
    } finally {
      isRunning = false;
    }
  };
}
