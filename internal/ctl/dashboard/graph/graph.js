// Draws the map as boxes and arrows.

import { html, printable, svg } from "../page/dom.js";
import * as format from "../page/format.js";
import { box, keyOf, layout } from "./layout.js";
import { health, notes, percentile, severityClass, shortName, workloadLink } from "./words.js";

// Below smallestScale the names are hard to read, so the picture scrolls.
const smallestScale = 0.8;
const largestScale = 1.15;
const arrowLength = 7;
const padding = 11;
const nameFont = `600 13px ${getComputedStyle(document.body).fontFamily}`;

let placed = { edges: "" };

function place(edges) {
  const keys = edges.map(keyOf).sort().join();
  if (keys !== placed.edges) placed = { edges: keys, ...layout(edges) };
  return placed;
}

const ruler = new OffscreenCanvas(1, 1).getContext("2d");

// fitted cuts the middle out of a name that is too wide, since names tend to differ at their ends.
function fitted(name, width) {
  ruler.font = nameFont;
  const letters = [...printable(name)];
  let text = letters.join("");
  for (let kept = Math.min(letters.length, 40); kept > 2 && ruler.measureText(text).width > width; kept--) {
    text = `${letters.slice(0, Math.floor(kept / 2)).join("")}…${letters.slice(-Math.ceil(kept / 2)).join("")}`;
  }
  return text;
}

function line(cells, backwards) {
  let [x, y] = [cells[0].x + box.width + (backwards ? arrowLength : 0), cells[0].y];
  let d = `M${x} ${y}`;
  for (const cell of cells.slice(1)) {
    const end = cell.isLane || backwards ? cell.x : cell.x - arrowLength;
    d += `C${(x + end) / 2} ${y} ${(x + end) / 2} ${cell.y} ${end} ${cell.y}`;
    [x, y] = [cell.x + box.width, cell.y];
    if (cell.isLane) d += `H${x}`;
  }
  return d;
}

function arrowhead(cells, backwards) {
  const [x, y, back] = backwards ? [cells[0].x + box.width, cells[0].y, arrowLength] : [cells.at(-1).x, cells.at(-1).y, -arrowLength];
  return `M${x} ${y}l${back} -4.5v9z`;
}

function describe(figures) {
  const timing = figures.p99Seconds && `p50 ${percentile(figures, figures.p50Seconds)}, p99 ${percentile(figures, figures.p99Seconds)}`;
  const counts = figures.perSecond && `${format.rate(figures.perSecond)} a second, ${format.percent(figures.failedShare)} failed`;
  return [counts, timing, ...notes(figures)].filter(Boolean).join("; ");
}

function arrow(edge, { cells, backwards }, busiest, lit) {
  const width = 1.1 + 2.2 * Math.sqrt(edge.perSecond / busiest);
  const plaintext = edge.mtls === "no" || edge.mtls === "partly";
  return svg("g", { class: `edge ${health(edge)} ${plaintext ? "plaintext" : ""} ${lit}` },
    svg("title", {}, `${edge.from} → ${edge.to}: ${describe(edge)}`),
    svg("path", { class: "line", d: line(cells, backwards), "stroke-width": width.toFixed(1) }),
    svg("path", { class: "head", d: arrowhead(cells, backwards) }));
}

function caption(workload, map) {
  const down = map.edges.find((e) => e.to === workload.name && e.down)?.down;
  if (down) return svg("tspan", { class: "alarm" }, down === "no-endpoints" ? "no endpoints" : "down");
  if (!workload.perSecond) {
    const own = map.edges.filter((e) => e.from === workload.name);
    const sent = own.reduce((sum, e) => sum + e.perSecond, 0);
    if (workload.open) return `${workload.open} open`;
    if (sent) return `sends ${format.rate(sent)}/s`;
    return own.some((e) => e.down) ? "cannot connect" : "no calls ended";
  }
  const rate = `${format.rate(workload.perSecond)}/s`;
  if (health(workload) === "bad") return [`${rate} · `, svg("tspan", { class: "alarm" }, `${format.percent(workload.failedShare)} fail`)];
  return workload.p99Seconds ? `${rate} · p99 ${percentile(workload, workload.p99Seconds)}` : rate;
}

const tags = { failing: "origin", "no-endpoints": "origin", refusing: "refuses", hanging: "hangs", slow: "slow" };

function node(workload, cell, map, classes) {
  const origin = map.origins.find((o) => o.workload === workload.name);
  const state = origin ? `origin ${severityClass(origin.severity)}` : health(workload);
  const pods = workload.pods?.length > 1 && `×${workload.pods.length}`;
  return svg("a", { class: `node ${workload.kind} ${state} ${classes}`, href: workloadLink(workload.name), "data-workload": workload.name },
    svg("title", {}, [workload.name, describe(workload)].filter(Boolean).join(": ")),
    svg("g", { transform: `translate(${cell.x} ${cell.y - box.height / 2})` },
      svg("rect", { class: "box", width: box.width, height: box.height, rx: 8 }),
      svg("text", { class: "label", x: padding, y: 19 }, fitted(shortName(map, workload.name), box.width - 2 * padding)),
      svg("text", { class: "figures", x: padding, y: 35 }, caption(workload, map)),
      pods && svg("text", { class: "figures", x: box.width - 8, y: 35, "text-anchor": "end" }, pods),
      origin && svg("g", { class: "tag", transform: `translate(${box.width - 64} -8)` },
        svg("rect", { width: 56, height: 15, rx: 7.5 }),
        svg("text", { x: 28, y: 11 }, tags[origin.problem]))));
}

const ranks = { "": 0, warn: 1, bad: 2 };

// graph draws the workloads that have an edge. Those in focus, if any, stand out with their edges and neighbours.
export function graph(map, { focus, selected, room }) {
  if (!map.edges.length) return html("p", { class: "empty" }, "No calls in the last half minute.");
  const { nodes, routes, width, height } = place(map.edges);
  const scale = Math.min(Math.max(Math.min(room.width / width, room.height / height), smallestScale), largestScale);
  const touches = (edge) => focus.has(edge.from) || focus.has(edge.to);
  const near = new Set(focus && map.edges.filter(touches).flatMap((e) => [e.from, e.to]));
  const busiest = Math.max(1, ...map.edges.map((e) => e.perSecond));
  const lit = (edge) => (!focus ? "" : touches(edge) ? "lit" : "dim");
  // The worst are drawn last, and so lie on top.
  const edges = map.edges.filter((e) => routes.has(keyOf(e))).sort((a, b) => ranks[health(a)] - ranks[health(b)] || (keyOf(a) < keyOf(b) ? -1 : 1));
  const classes = (name) => `${focus && !near.has(name) ? "dim" : ""} ${name === selected ? "selected" : ""}`;
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, width: Math.floor(width * scale), height: Math.floor(height * scale), "aria-label": "Calls between workloads" },
    svg("g", {}, edges.map((edge) => arrow(edge, routes.get(keyOf(edge)), busiest, lit(edge)))),
    svg("g", {}, map.workloads.filter((w) => nodes.has(w.name)).map((w) => node(w, nodes.get(w.name), map, classes(w.name)))));
}

// idle lists the workloads that the graph leaves out.
export function idle(map) {
  const drawn = new Set(map.edges.flatMap((e) => [e.from, e.to]));
  const links = map.workloads.filter((w) => !drawn.has(w.name)).map((w) => html("a", { class: "setting", href: workloadLink(w.name) }, shortName(map, w.name)));
  return links.length > 0 && [html("span", { class: "note" }, "No calls"), links];
}
