// The parts of the page that come from /status and /explain.

import { badge, html, number, prose, svg, table } from "./dom.js";
import { count, latency, none, percent, rate, secondsBetween, span } from "./format.js";

export function title(status, { outOfDate } = {}) {
  const { pod } = status;
  const place = [pod.node && `node ${pod.node}`, pod.zone, pod.replicas > 0 && `replica ${pod.index + 1} of ${pod.replicas}`];
  const state = !status.ready ? badge("not ready", "bad") : status.draining ? badge("draining", "warn") : badge("ready", "good");
  return [
    html("h1", {}, pod.name || "Outrigger", outOfDate ? badge("no answer", "bad") : state),
    html("p", { class: "note" }, [status.certs.identity, ...place].filter(Boolean).join("  ·  ")),
  ];
}

function certificate({ certs, now }) {
  if (!certs.source) return ["no mutual TLS", ""];
  if (!certs.chain.length) return ["none yet", "bad"];
  const left = secondsBetween(now, certs.chain[0].notAfter);
  if (left < 0) return [`expired ${span(-left)} ago`, "bad"];
  return [`expires in ${span(left)}`, certs.unusable ? "bad" : certs.error ? "warn" : ""];
}

export function facts(status) {
  const { connected, ageSeconds } = status.controlPlane;
  const fact = (name, value, kind) => html("div", {}, html("dt", {}, name), html("dd", { class: kind }, value));
  return [
    fact("Certificate", ...certificate(status)),
    fact("Configuration", `${connected ? "connected" : "disconnected"}, ${span(ageSeconds)} old`, connected ? "" : "bad"),
    fact("Outrigger", `${status.version}, up ${span(secondsBetween(status.started, status.now))}`),
  ];
}

export const findings = (all) =>
  all.map((f) =>
    html("div", { class: `finding ${f.severity}` },
      badge(f.code, f.severity === "error" ? "bad" : "warn"),
      html("div", {},
        html("p", {}, f.subject && [html("strong", {}, f.subject), " "], f.message),
        f.advice && html("p", { class: "note" }, prose(f.advice)))));

export function explanation(answer) {
  const close = html("button", { type: "button", "data-close": "", "aria-label": "Close the explanation" }, "×");
  if (answer.error) return html("div", { class: "answer" }, close, html("p", { class: "bad" }, answer.error));
  return html("div", { class: "answer" }, close,
    html("p", {}, html("strong", {}, answer.verdict), " ", html("span", { class: "note" }, "kept up to date")),
    html("ol", {}, answer.steps.map((step) => html("li", {}, step))));
}

// historyLength is the number of refreshes that a sparkline shows.
const historyLength = 60;
let histories = new Map();
const keyOf = (t) => `${t.direction} ${t.destination}`;

export function remember(status) {
  histories = new Map(status.traffic.map((t) => [keyOf(t), [...(histories.get(keyOf(t)) ?? []), t.recent].slice(-historyLength)]));
}

function sparkline(history = []) {
  const top = Math.max(...history.map((r) => r.perSecond), 1e-9);
  const line = (kind, value) => svg("polyline", {
    class: kind,
    points: history.map((r, i) => `${2 * (historyLength - history.length + i + 1)},${(19 - (16 * value(r)) / top).toFixed(1)}`).join(" "),
  });
  return svg("svg", { class: "spark", viewBox: "0 0 120 20", "aria-hidden": "true" },
    svg("path", { class: "base", d: "M0 19.5H120" }),
    line("all", (r) => r.perSecond),
    history.some((r) => r.failedShare) && line("failed", (r) => r.perSecond * r.failedShare));
}

function trafficCells(t) {
  const recent = t?.recent ?? {};
  return [
    html("td", { class: "wide-only" }, t && sparkline(histories.get(keyOf(t)))),
    number(rate(recent.perSecond)),
    number(recent.perSecond ? percent(recent.failedShare) : none, recent.failedShare ? "bad" : ""),
    number(latency(recent.p50Seconds)),
    number(latency(recent.p99Seconds)),
    number(latency(recent.sidecarP99Seconds)),
    number(count(t?.requests ?? 0)),
  ];
}

function outboundRow(name, addresses, t, selected) {
  const [first] = addresses;
  const where = addresses.length > 1 ? `${first.address} and ${addresses.length - 1} more` : first?.address;
  // The addresses of a Service lead to the same backends. Those of a workload's pods lead to one each.
  const total = (field) => (first?.kind === "pod" ? addresses.reduce((sum, d) => sum + d[field], 0) : first?.[field]);
  const [usable, known] = [total("usableCount"), total("backendCount")];
  return html("tr", { "data-select": first && name, class: name === selected && "selected" },
    html("td", { class: "name" }, first ? html("button", { type: "button", class: "link" }, name) : name, " ", html("span", { class: "note" }, where)),
    trafficCells(t),
    number(first ? `${usable} / ${known}` : none, usable === 0 ? "bad" : usable < known ? "warn" : ""),
    number(first?.kind === "service" ? first.windowCount : none));
}

export function traffic(status, selected) {
  const proxied = Map.groupBy(status.destinations.filter((d) => d.handling === "proxied"), (d) => d.name);
  const outbound = new Map(status.traffic.filter((t) => t.direction === "outbound").map((t) => [t.destination, t]));
  const names = [...new Set([...proxied.keys(), ...outbound.keys()])].sort();
  const inbound = status.traffic.filter((t) => t.direction === "inbound");
  if (!names.length && !inbound.length) return html("p", { class: "empty" }, "No calls yet. A destination appears when the application first dials it.");
  const columns = [
    ["Outbound, by destination"], ["", "wide-only"], ["Per second", "number"], ["Failed", "number"], ["p50", "number"], ["p99", "number"],
    ["Sidecar p99", "number", "Time before the last attempt was on its way: queueing, dialling and earlier attempts"],
    ["Total", "number"], ["Usable", "number", "Backends that can take calls, of all that are known"], ["Window", "number", "Backends that this pod uses"],
  ];
  return table(columns,
    html("tbody", {}, names.map((name) => outboundRow(name, proxied.get(name) ?? [], outbound.get(name), selected))),
    inbound.length > 0 && html("tbody", {},
      html("tr", {}, html("th", { colspan: columns.length, scope: "rowgroup" }, "Inbound, by port")),
      inbound.map((t) => html("tr", {}, html("td", { class: "name" }, t.destination), trafficCells(t), number(""), number("")))));
}

const eventKinds = { ejection: "bad", handshake: "bad", drain: "warn", recovery: "good" };

export function events(status) {
  if (!status.events.length) return html("p", { class: "empty" }, "Nothing has happened yet.");
  return html("table", {}, html("tbody", {}, status.events.map((e) =>
    html("tr", {},
      html("td", { class: "number note", title: e.time }, `${span(secondsBetween(e.time, status.now))} ago`),
      html("td", {}, badge(e.kind, eventKinds[e.kind] ?? "")),
      html("td", { class: "message" }, e.destination && [html("strong", {}, e.destination), " "], e.message,
        e.count > 1 && html("span", { class: "note" }, ` × ${e.count}`))))));
}
