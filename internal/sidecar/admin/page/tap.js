// The live list of requests, read from /tap.

import { badge, html, number, show, table } from "./dom.js";
import { accountOf, count, latency } from "./format.js";
import * as place from "./place.js";

const keptRecords = 100;
const drawMilliseconds = 250;

const form = document.getElementById("tap-form");
const toggle = document.getElementById("tap-toggle");

// tap is the latest one, open or not.
let tap = null;

function outcome(r) {
  const failed = r.error || (r.grpcStatus ? r.grpcStatus !== "OK" : r.status >= 500);
  return badge([r.grpcStatus || r.status, r.error].filter(Boolean).join(" ") || "closed", failed ? "bad" : r.status >= 400 ? "warn" : "good");
}

function attempt(a) {
  const result = a.handedBack ? `handed back: ${a.error}` : a.lost ? "given up" : a.error || a.status;
  return `${a.hedge ? "hedged to " : ""}${a.pod || a.address || "the application"} (${result})`;
}

function routing({ route, rule, backend, mirrorOf }) {
  const choice = mirrorOf ? `a copy of a call to ${mirrorOf}` : backend && `${route ? "backend" : "fallback"} ${backend}`;
  return [route && `rule ${rule} of ${route}`, choice].filter(Boolean).join(", ");
}

function peer({ direction, destination, clientId, client, dialed, attempts = [] }) {
  if (direction === "inbound") return [`from ${accountOf(clientId) || client} `, html("span", { class: "note" }, `to ${dialed}`)];
  const backends = attempts.length > 1 ? attempts.map(attempt).join(", ") : attempts[0]?.pod || attempts[0]?.address || dialed;
  return [`to ${destination} `, html("span", { class: "note" }, backends)];
}

const row = (r) =>
  html("tr", {},
    html("td", { class: "name" }, html("code", {}, r.method ? `${r.method} ${r.path ?? ""}` : r.protocol),
      r.detail && html("p", { class: "note" }, r.detail),
      (r.headers ?? []).map((h) => html("p", { class: "note" }, `${h.name}: ${h.value}`))),
    html("td", { class: "peer" }, peer(r), routing(r) && html("p", { class: "note" }, routing(r))),
    html("td", {}, outcome(r)),
    number(latency(r.seconds)),
    html("td", { class: "number note", title: r.time }, new Date(r.time).toLocaleTimeString("en-GB")));

function draw() {
  const { open, records, skipped, problem } = tap;
  tap.drawing = false;
  show(toggle, open ? "Stop" : "Start");
  const notes = [open ? "Live, the latest first." : "Stopped.", skipped > 0 && `${count(skipped)} were left out to keep up; a narrower filter leaves out fewer.`];
  show(document.getElementById("tap"),
    html("p", { class: `empty ${problem ? "bad" : ""}`, role: "status" }, problem || notes.filter(Boolean).join(" ")),
    records.length > 0 && html("div", { class: "scroll bounded" },
      table([["Request"], ["Peer"], ["Result"], ["Took", "number"], ["Began", "number"]], html("tbody", {}, records.map(row)))));
}

async function read(own, query) {
  const reply = await fetch(`tap?${query}`, { signal: own.closer.signal });
  if (!reply.ok) throw new Error((await reply.json()).error);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the sidecar closed it");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    const records = lines.map((line) => JSON.parse(line));
    own.skipped += records.reduce((sum, r) => sum + (r.skipped ?? 0), 0);
    own.records = [...records.reverse(), ...own.records].slice(0, keptRecords);
    if (!own.drawing) setTimeout(draw, drawMilliseconds);
    own.drawing = true;
  }
}

async function start() {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim())).toString();
  place.set("tap", query);
  tap?.closer.abort();
  const own = { open: true, records: [], skipped: 0, closer: new AbortController() };
  tap = own;
  draw();
  try {
    await read(own, query);
  } catch (error) {
    own.open = false;
    if (!own.closer.signal.aborted) own.problem = `The tap has ended: ${error.message}`;
    draw();
  }
}

// follow starts the tap that the URL names, if it names one.
export function follow() {
  if (place.get("tap") === null) return;
  const query = new URLSearchParams(place.get("tap"));
  for (const field of form.querySelectorAll("[name]")) {
    if (field.type === "checkbox") field.checked = query.has(field.name) && !/^(0|f|false)$/i.test(query.get(field.name));
    else field.value = query.get(field.name) ?? "";
  }
  start();
}

toggle.addEventListener("click", () => {
  if (!tap?.open) return start();
  place.set("tap", null);
  tap.closer.abort();
});

form.addEventListener("change", () => tap?.open && start());

// With no submit button, a form of several fields ignores Enter.
form.addEventListener("keydown", (event) => event.key === "Enter" && event.target !== toggle && !tap?.open && start());
