// Polls /map and keeps the page up to date.

import { printable, show } from "../page/dom.js";
import { graph, idle } from "./graph.js";
import * as panels from "./panels.js";

const refreshMilliseconds = 2000;
// A large mesh is asked less often: the pause is at least this many times as long as the last map took.
const pauseFactor = 3;
const requestTimeoutMilliseconds = 60000;

// The graph shrinks to fit the window together with its heading and an origin.
const heightAboveGraph = 130;

const part = (id) => document.getElementById(id);

// hovered is a workload's name. The selected one is in the URL, so that it survives a reload and the back button.
const view = { map: null, hovered: null };

const selected = () => new URLSearchParams(location.hash.slice(1)).get("workload");

// focus returns the names that the graph should bring out, or null.
function focus() {
  const sought = part("search").value.trim().toLowerCase();
  if (view.hovered) return new Set([view.hovered]);
  if (sought) return new Set(view.map.workloads.map((w) => w.name).filter((name) => name.toLowerCase().includes(sought)));
  return selected() ? new Set([selected()]) : null;
}

function drawGraph() {
  const room = { width: part("graph").clientWidth, height: innerHeight - heightAboveGraph };
  if (view.map) show(part("graph"), graph(view.map, { focus: focus(), selected: selected(), room }));
}

function draw() {
  const { map } = view;
  if (!map) return;
  document.title = printable(`${map.namespace || "All namespaces"} · Outrigger`);
  show(part("title"), panels.title(map));
  show(part("facts"), panels.facts(map));
  show(part("origins"), panels.origins(map));
  drawGraph();
  show(part("idle"), idle(map));
  show(part("workload"), selected() && panels.workload(map, selected()));
  show(part("edges"), panels.edges(map, selected()));
  show(part("findings"), panels.findings(map, selected()));
}

// revealInGraph scrolls sideways to a workload, in a graph that is wider than the page.
function revealInGraph(name) {
  const node = [...part("graph").querySelectorAll("[data-workload]")].find((n) => n.dataset.workload === name);
  if (!node) return;
  const [inner, outer] = [node.getBoundingClientRect(), part("graph").getBoundingClientRect()];
  part("graph").scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
}

async function refresh() {
  try {
    const reply = await fetch("map", { signal: AbortSignal.timeout(requestTimeoutMilliseconds) });
    const body = await reply.json();
    if (!reply.ok) throw new Error(body.error);
    return body;
  } catch (error) {
    show(part("offline"), `There is no new map (${error.message}). What follows is out of date. Is outrigger dashboard still running?`);
    return null;
  }
}

async function poll() {
  const began = performance.now();
  try {
    if (document.hidden) return;
    const map = await refresh();
    part("offline").hidden = Boolean(map);
    if (!map) return;
    const isFirst = !view.map;
    view.map = map;
    draw();
    if (isFirst) revealInGraph(selected() ?? map.origins[0]?.workload);
  } finally {
    setTimeout(poll, Math.max(refreshMilliseconds, pauseFactor * (performance.now() - began)));
  }
}

function hover(name) {
  if (name !== view.hovered) {
    view.hovered = name;
    drawGraph();
  }
}

part("graph").addEventListener("pointerover", (event) => hover(event.target.closest("[data-workload]")?.dataset.workload ?? null));
part("graph").addEventListener("pointerleave", () => hover(null));
part("search").addEventListener("input", () => {
  drawGraph();
  if (view.map) revealInGraph([...(focus() ?? [])][0]);
});
addEventListener("resize", drawGraph);
addEventListener("hashchange", () => {
  draw();
  revealInGraph(selected());
  if (selected()) part("workload").scrollIntoView({ block: "nearest" });
});

poll();
