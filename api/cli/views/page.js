"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const slowest = Math.max(0, ...data.launches.map((launch) => launch.microseconds ?? 0));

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

function link(launch, place) {
  const row = element("a", { href: `#${place}` }, span("place", place), span("kernel", launch.kernel));
  if (launch.microseconds !== null) row.append(span("time", `${launch.microseconds.toFixed(1)} µs`));
  row.append(span("last", launch.nodes.at(-1)?.[1] ?? ""));
  if (launch.microseconds) {
    row.append(span("bar", ""));
    row.lastChild.style.width = `${(100 * launch.microseconds) / slowest}%`;
  }
  return row;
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
    facts(launch.facts),
    element(
      "div",
      { className: "sides" },
      section("ONNX nodes", element("ol", { className: "nodes" }, ...nodes)),
      section("Triton", ...(sources.length ? sources : ["An edit has removed this launch from model.py."])),
    ),
  ];
}

const overview = () => [element("h2", {}, "Overview"), ...data.summary.map(([title, rows]) => section(title, facts(rows)))];
const home = element("a", { href: "#" }, span("kernel", "Overview"));
const links = data.launches.map(link);

function showList() {
  const wanted = byId("filter").value.toLowerCase();
  const matches = ({ kernel, nodes }) => [kernel, ...nodes.flat()].some((text) => text.toLowerCase().includes(wanted));
  const places = [...data.launches.keys()].filter((place) => matches(data.launches[place]));
  if (byId("slowest").checked) places.sort((a, b) => data.launches[b].microseconds - data.launches[a].microseconds);
  byId("list").replaceChildren(home, ...places.map((place) => links[place]));
  byId("count").textContent = `${wanted ? `${places.length} of ` : ""}${links.length} launch${links.length === 1 ? "" : "es"}`;
}

function showChosen() {
  const place = links.findIndex((each) => each.hash === location.hash);
  const chosen = links[place] ?? home;
  for (const each of [home, ...links]) each.ariaCurrent = each === chosen ? "true" : null;
  chosen.scrollIntoView({ block: "nearest" });
  byId("detail").replaceChildren(...(place < 0 ? overview() : launchView(data.launches[place], place)));
  byId("detail").scrollTop = 0;
}

function step(event) {
  const way = { ArrowDown: "nextSibling", ArrowUp: "previousSibling" }[event.key];
  if (!way) return;
  event.preventDefault();
  const next = (byId("list").querySelector("[aria-current]") ?? home)[way];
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
