// Polls the admin port's JSON routes and keeps the page up to date.

import { callers } from "./callers.js";
import { clusters } from "./cluster.js";
import { printable, show } from "./dom.js";
import * as summary from "./summary.js";

const refreshMilliseconds = 1000;
const requestTimeoutMilliseconds = 15000;

const part = (id) => document.getElementById(id);

// selected is a destination's name, and highlighted a backend's address.
const view = { status: null, destination: null, selected: null, highlighted: null };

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
  show(part("callers"), callers(status.callers));
  show(part("events"), summary.events(status));
  drawClusters();
}

// selectedAddress keeps the reader's choice while it exists, and otherwise chooses the busiest destination.
function selectedAddress() {
  const { destinations, traffic } = view.status;
  const requests = (d) => traffic.find((t) => t.direction === "outbound" && t.destination === d.name)?.requests ?? 0;
  const proxied = destinations.filter((d) => d.handling === "proxied");
  const choice = proxied.find((d) => d.name === view.selected) ?? proxied.toSorted((a, b) => requests(b) - requests(a))[0];
  view.selected = choice?.name;
  return choice?.address;
}

async function refresh() {
  try {
    view.status = await get("status");
    const addr = selectedAddress();
    const destination = addr && (await get("endpoints", { addr })).destinations[0];
    // The reader may have chosen another meanwhile.
    if (destination?.name === view.selected) view.destination = destination;
    draw();
    part("offline").hidden = true;
  } catch (error) {
    show(part("offline"), `The sidecar does not answer (${error.message}). What follows is out of date. Has the port-forward ended?`);
    part("offline").hidden = false;
  }
}

async function poll() {
  if (!document.hidden) {
    await refresh();
    if (part("offline").hidden) summary.remember(view.status);
  }
  setTimeout(poll, refreshMilliseconds);
}

part("traffic").addEventListener("click", (event) => {
  const name = event.target.closest("[data-select]")?.dataset.select;
  if (name) {
    view.selected = name;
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

part("explain-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const answer = await get("explain", { addr: part("explain-address").value }).catch((error) => ({ error: error.message }));
  show(part("explanation"), summary.explanation(answer));
  if (answer.destination?.handling === "proxied") view.selected = answer.destination.name;
});

part("explanation").addEventListener("click", (event) => {
  if (event.target.closest("[data-close]")) show(part("explanation"));
});

poll();
