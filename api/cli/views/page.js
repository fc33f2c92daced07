"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const MAX_ROWS = 12;

// A row of the list is one launch in every layer that repeats it: their places, and their time together.
const rows = data.stretches.flatMap(([title, launches], stretch) =>
  launches.map((places) => {
    const times = places.map((place) => data.launches[place].microseconds).filter((time) => time !== null);
    return { stretch, title, places, microseconds: times.length ? times.reduce((a, b) => a + b) : null };
  }),
);
const rowOf = new Map(rows.flatMap((row) => row.places.map((place) => [place, row])));
const slowest = Math.max(0, ...rows.map((row) => row.microseconds));

// Strings become text nodes, so nothing in a model can become markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const span = (className, text) => element("span", { className }, text);
const breakable = (name) => element("span", {}, ...name.split(/(?=\/)/).flatMap((part) => [part, element("wbr")]));
const section = (title, ...children) => element("section", {}, element("h3", {}, title), ...children);
const facts = (rows) =>
  element("dl", {}, ...rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));

function foldedFacts(all) {
  if (all.length <= MAX_ROWS) return [facts(all)];
  const [first, rest] = [all.slice(0, MAX_ROWS / 2), all.slice(MAX_ROWS / 2)];
  const more = element("details", { className: "more" }, element("summary", {}, `${rest.length} more`), facts(rest));
  return [facts(first), more];
}

function link(row, place) {
  const launch = data.launches[place];
  const kernel = span("kernel", launch.kernel);
  if (row.title) kernel.append(span("repeats", ` × ${row.places.length}`));
  const made = element("a", { href: `#${place}`, className: row.title ? "repeated" : "", row }, span("place", place), kernel);
  if (row.microseconds !== null) made.append(span("time", `${row.microseconds.toFixed(1)} µs`));
  made.append(span("last", launch.nodes.at(-1)?.[1] ?? ""));
  if (row.microseconds) {
    made.append(span("bar", ""));
    made.lastChild.style.width = `${(100 * row.microseconds) / slowest}%`;
  }
  return made;
}

function layerChoice(place) {
  const { title, places } = rowOf.get(place);
  const choice = (each, layer) =>
    element("a", { href: `#${each}`, ariaLabel: `layer ${layer}`, ariaCurrent: each === place ? "true" : null }, layer);
  return title ? [element("p", { className: "layers" }, span("", title), ...places.map(choice))] : [];
}

function source(title, open) {
  const tokens = data.sources[title].map(([style, text]) => (style ? span(style, text) : text));
  return element("details", { open }, element("summary", {}, title), element("pre", {}, ...tokens));
}

function launchView(launch, place) {
  const nodes = launch.nodes.map(([operator, name]) => element("li", {}, operator, breakable(name)));
  // A hand-written kernel is long, so it starts folded if there is generated code to see.
  const hasOwn = launch.sources.some((title) => title.startsWith("fused"));
  const sources = launch.sources.map((title) => source(title, !(hasOwn && title.startsWith("kernels"))));
  return [
    element("h2", {}, `${place}. ${launch.kernel}`),
    ...layerChoice(place),
    facts(launch.facts),
    element(
      "div",
      { className: "sides" },
      section("ONNX nodes", element("ol", { className: "nodes" }, ...nodes)),
      section("Triton", ...(sources.length ? sources : ["An edit has removed this launch from model.py."])),
    ),
  ];
}

const overview = () => [
  element("h2", {}, "Overview"),
  ...data.summary.map(([title, all]) => section(title, ...foldedFacts(all))),
];
const home = element("a", { href: "#" }, span("kernel", "Overview"));
const links = () => [...byId("list").querySelectorAll("a")];
const chosenPlace = () => data.launches.findIndex((_, place) => location.hash === `#${place}`);

// A row stands for the first of its layers that the filter finds.
function showList() {
  const wanted = byId("filter").value.toLowerCase();
  const matches = ({ kernel, nodes }) => [kernel, ...nodes.flat()].some((text) => text.toLowerCase().includes(wanted));
  const found = rows
    .map((row) => [row, row.places.filter((place) => matches(data.launches[place]))])
    .filter(([, places]) => places.length);
  const isSorted = byId("slowest").checked;
  if (isSorted) found.sort(([a], [b]) => b.microseconds - a.microseconds);
  const items = found.flatMap(([row, [place]], at) => {
    const startsLayers = row.title && !isSorted && found[at - 1]?.[0].stretch !== row.stretch;
    return [...(startsLayers ? [element("h4", {}, row.title)] : []), link(row, place)];
  });
  byId("list").replaceChildren(home, ...items);
  const [shown, all] = [found.flatMap(([, places]) => places).length, data.launches.length];
  byId("count").textContent = `${wanted ? `${shown} of ` : ""}${all} launch${all === 1 ? "" : "es"}`;
  markChosen();
}

function markChosen() {
  const row = rowOf.get(chosenPlace());
  for (const each of links()) each.ariaCurrent = each.row === row ? "true" : null;
}

function showChosen() {
  const place = chosenPlace();
  markChosen();
  byId("list").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  byId("detail").replaceChildren(...(place < 0 ? overview() : launchView(data.launches[place], place)));
  byId("detail").scrollTop = 0;
}

function step(event) {
  const way = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!way) return;
  event.preventDefault();
  const next = links()[Math.max(0, links().findIndex((each) => each.ariaCurrent)) + way];
  next?.click();
  next?.focus();
}

document.title = byId("title").textContent = data.title;
byId("sorting").hidden = !slowest;
byId("filter").addEventListener("input", showList);
byId("slowest").addEventListener("change", showList);
document.querySelector("nav").addEventListener("keydown", step);
window.addEventListener("hashchange", showChosen);
showList();
showChosen();
