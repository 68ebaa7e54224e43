// Building elements. Every string becomes a text node, so no agent's text is ever parsed as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const TONES = {
  success: "good", delivered: "good", ok: "good",
  error: "bad", undelivered: "bad",
  timeout: "warn", unproven: "warn",
  interrupted: "plum", running: "live", pending: "idle",
};

export const toneOf = (status) => TONES[status] ?? "idle";

export const badge = (status, label = status) => html("span", { class: `badge ${toneOf(status)}` }, label);

export const card = (title, attributes, ...children) =>
  html("section", { class: "card", "aria-label": title, ...attributes }, html("h2", {}, title), children);

export const alertOf = (error) => html("p", { class: "alert", role: "alert" }, error.message);

export const field = (label, control) => html("label", { class: "field" }, html("span", {}, label), control);
