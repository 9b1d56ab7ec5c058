// Polls the admin port's JSON routes and keeps the page up to date.

import { callers } from "./callers.js";
import { clusters, merge } from "./cluster.js";
import { html, printable, show } from "./dom.js";
import * as place from "./place.js";
import * as summary from "./summary.js";
import * as tap from "./tap.js";

const refreshMilliseconds = 1000;
// An answer that takes longer than overdueMilliseconds marks the page as out of date. It is still waited for.
const overdueMilliseconds = 2000;
const requestTimeoutMilliseconds = 15000;

const part = (id) => document.getElementById(id);

// selected is a destination's name, highlighted a backend's address, and explained the text that is being explained.
const view = { status: null, destination: null, selected: null, highlighted: null, explained: null };

async function get(route, query = {}) {
  const reply = await fetch(`${route}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(requestTimeoutMilliseconds) });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error);
  return body;
}

function drawClusters() {
  show(part("clusters"), view.destination && clusters(view.destination, view.status.now, view.highlighted));
}

function draw() {
  const { status } = view;
  document.title = printable(`${status.pod.name} · Outrigger`);
  show(part("title"), summary.title(status));
  show(part("facts"), summary.facts(status));
  show(part("findings"), summary.findings(status.findings));
  show(part("traffic"), summary.traffic(status, view.selected));
  // The dashboard shows this page for older sidecars too.
  show(part("callers"), status.callers ? callers(status.callers) : html("p", { class: "empty" }, "This sidecar is too old to know its callers."));
  show(part("events"), summary.events(status));
  drawClusters();
}

function markOutOfDate(why) {
  show(part("offline"), `The sidecar does not answer (${why}). What follows is out of date. Has it hung, or has the port-forward ended?`);
  part("offline").hidden = false;
  if (view.status) show(part("title"), summary.title(view.status, { outOfDate: true }));
}

// chooseDestination keeps the reader's choice while it exists, and otherwise chooses the busiest destination.
function chooseDestination() {
  const { destinations, traffic } = view.status;
  const requests = (name) => traffic.find((t) => t.direction === "outbound" && t.destination === name)?.requests ?? 0;
  const names = destinations.filter((d) => d.handling === "proxied").map((d) => d.name);
  return [place.get("destination"), view.selected].find((name) => names.includes(name)) ?? names.toSorted((a, b) => requests(b) - requests(a))[0];
}

async function refresh() {
  const overdue = setTimeout(markOutOfDate, overdueMilliseconds, `nothing for ${overdueMilliseconds / 1000} s`);
  try {
    view.status = await get("status");
    view.selected = chooseDestination();
    const destination = view.selected && merge((await get("endpoints", { addr: view.selected })).destinations);
    // The reader may have chosen another meanwhile.
    if (destination?.name === view.selected) view.destination = destination;
    draw();
    part("offline").hidden = true;
  } catch (error) {
    markOutOfDate(error.message);
  } finally {
    clearTimeout(overdue);
  }
}

async function refreshExplanation() {
  const addr = view.explained;
  const answer = addr && (await get("explain", { addr }).catch((error) => ({ error: error.message })));
  if (addr === view.explained) show(part("explanation"), answer && summary.explanation(answer));
  return answer;
}

async function explain(text) {
  view.explained = text;
  place.set("explain", text);
  const answer = await refreshExplanation();
  if (answer?.destination?.handling === "proxied") place.set("destination", answer.destination.name);
}

// followExplanation explains what the URL names. Any web page can link here, and explaining makes the pod look a name
// up. So what the pod does not already call waits for a click, unless the reader has only reloaded the page.
function followExplanation(reloaded) {
  const text = place.get("explain");
  if (!text) return;
  part("explain-address").value = text;
  if (reloaded || view.status?.destinations.some((d) => d.name === text || d.address === text)) view.explained = text;
}

async function poll(task) {
  if (!document.hidden) await task();
  setTimeout(poll, refreshMilliseconds, task);
}

part("traffic").addEventListener("click", (event) => {
  const name = event.target.closest("[data-select]")?.dataset.select;
  if (name) {
    place.set("destination", name);
    refresh();
  }
});

part("clusters").addEventListener("pointerover", (event) => {
  const address = event.target.closest("[data-backend]")?.dataset.backend;
  if (address !== view.highlighted) {
    view.highlighted = address;
    drawClusters();
  }
});

part("clusters").addEventListener("click", (event) => {
  event.target.closest("svg")?.closest(".cluster").querySelector("tr.highlighted")?.scrollIntoView({ block: "nearest" });
});

part("explain-form").addEventListener("submit", (event) => {
  event.preventDefault();
  explain(part("explain-address").value);
});

part("explanation").addEventListener("click", (event) => {
  if (event.target.closest("[data-close]")) explain(null);
});

addEventListener("hashchange", () => {
  tap.follow();
  followExplanation(false);
});

tap.follow();
await refresh();
followExplanation(performance.getEntriesByType("navigation")[0]?.type === "reload");
if (place.get("tap") !== null) part("tap-form").scrollIntoView();
poll(refreshExplanation);
poll(async () => {
  await refresh();
  if (part("offline").hidden) summary.remember(view.status);
});
