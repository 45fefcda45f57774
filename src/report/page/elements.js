"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

/** Strings become text nodes. Nothing on the page is ever parsed as HTML, so names stay text. */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child));
  return element;
}

const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const button = (label, action, attributes = {}) =>
  el("button", { onclick: action, ...attributes }, label);
const shortName = (name) => el("span", { class: "name", title: name }, el("bdi", {}, name));

/** Takes [term, value] pairs, and skips whatever is false. */
function facts(...pairs) {
  const entry = ([term, value]) => [el("dt", {}, term), el("dd", {}, value)];
  return el("dl", { class: "facts" }, pairs.filter((pair) => pair).map(entry));
}

/** A part has a `label` and a `colour`, which names a property of the style sheet. */
function legend(parts) {
  const swatch = (part) => el("i", { style: `background: var(--${part.colour})` });
  return el("div", { class: "legend" }, parts.map((p) => el("span", {}, swatch(p), p.label)));
}

/** A bar of parts, each with a `value`, on which `whole` is the full width. */
function stack(parts, whole, labelOf = () => "") {
  const piece = (part) => {
    const share = shareOf(part.value, whole);
    const ink = isDark(colour(part.colour)) ? "#fff" : "#111";
    const style = `width: ${100 * share}%; background: var(--${part.colour}); color: ${ink}`;
    return el("span", { style, title: part.label }, labelOf(part, share));
  };
  return el("div", { class: "stack" }, parts.filter((part) => part.value > 0).map(piece));
}

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const colours = new Map();
darkScheme.addEventListener("change", () => colours.clear());

/** A colour of the style sheet, as #rrggbb. */
function colour(name) {
  if (!colours.has(name))
    colours.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`).trim());
  return colours.get(name);
}

const channelsOf = (rgb) => [1, 3, 5].map((at) => parseInt(rgb.slice(at, at + 2), 16));

function isDark(rgb) {
  const [red, green, blue] = channelsOf(rgb);
  return 0.3 * red + 0.6 * green + 0.1 * blue < 135;
}

/** Shows `lines` beside the pointer, or hides the tooltip if there are none. */
function tooltip(event, lines) {
  const box = byId("tooltip");
  box.hidden = !lines;
  if (!lines) return;
  box.replaceChildren(...lines.filter((line) => line).map((line) => el("div", {}, line)));
  box.style.left = "0";
  const place = (at, size, room) => Math.max(0, at + size + 30 > room ? at - size - 12 : at + 14);
  box.style.top = `${place(event.clientY, box.offsetHeight, innerHeight)}px`;
  box.style.left = `${place(event.clientX, box.offsetWidth, innerWidth)}px`;
}

/** The selected operator, which every view highlights: an index into data.operators, or -1. */
const selection = {
  op: -1,
  listeners: [],
  onChange(listener) {
    this.listeners.push(listener);
  },
  set(op) {
    this.op = op;
    for (const listener of this.listeners) listener();
  },
  toggle(op) {
    this.set(op === this.op ? -1 : op);
  },
  dims(op) {
    return this.op >= 0 && op !== this.op;
  },
};
