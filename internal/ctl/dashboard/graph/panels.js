// The parts of the page around the graph.

import { badge, html, number, prose, table } from "../page/dom.js";
import * as format from "../page/format.js";
import { health, notes, percentile, plural, podLink, severityClass, shortName, workloadLink } from "./words.js";

// More would push the graph off the screen. The graph marks them all.
const shownOrigins = 3;

const workloadAnchor = (map, name) => html("a", { href: workloadLink(name) }, shortName(map, name));

export const title = (map) => [html("h1", {}, map.namespace || "All namespaces"), html("p", { class: "note" }, "Outrigger dashboard")];

export function facts(map) {
  const fact = (name, value, kind) => html("div", {}, html("dt", {}, name), html("dd", { class: kind }, value));
  const failing = map.edges.filter((e) => health(e) === "bad").length;
  const answered = map.asked - map.silent.length;
  return [
    fact("Workloads", format.count(map.workloads.length)),
    fact("Sidecars", map.silent.length ? `${answered} of ${map.asked} answer` : format.count(answered), map.silent.length ? "warn" : undefined),
    fact("Calls a second", format.rate(map.edges.reduce((sum, e) => sum + e.perSecond, 0))),
    fact("Failing edges", `${failing} of ${map.edges.length}`, failing ? "bad" : "good"),
  ];
}

function origin(map, o, label) {
  const path = o.path?.length > 2 && ["The failures travel up ", o.path.map((name, i) => [i > 0 && " → ", workloadAnchor(map, name)]), ". "];
  return html("div", { class: `finding ${o.severity}` },
    badge(label, severityClass(o.severity)),
    html("div", { class: "words" },
      html("p", {}, html("strong", {}, o.summary)),
      html("p", { class: "note" }, path, (o.evidence ?? []).join(" "), " ", o.next && html("code", {}, o.next))),
    o.workload && html("a", { class: "action", href: workloadLink(o.workload) }, "Show"));
}

function silent(map) {
  const byError = [...Map.groupBy(map.silent, (s) => s.error)];
  return html("div", { class: "finding" },
    badge("no answer", "warn"),
    html("div", { class: "words" },
      html("p", {}, html("strong", {}, `${plural(map.silent.length, "sidecar")} did not answer, so some calls may be missing`)),
      byError.map(([error, silences]) => html("p", { class: "note" }, `${silences.map((s) => shortName(map, s.pod)).join(", ")}: ${error}`))));
}

export function origins(map) {
  const more = map.origins.slice(shownOrigins);
  return [
    !map.origins.length && html("div", { class: "finding sound" }, badge("healthy", "good"), "No edge fails 1% of its calls, and no pod stands out."),
    map.origins.slice(0, shownOrigins).map((o, i) => origin(map, o, i ? "also" : "likely origin")),
    more.length > 0 && html("p", { class: "note" }, `And ${more.length} more: `,
      more.map((o, i) => [i > 0 && ", ", o.workload ? workloadAnchor(map, o.workload) : o.node])),
    map.silent.length > 0 && silent(map),
  ];
}

const figureColumns = [["Per second", "number"], ["Failed", "number"], ["p50", "number"], ["p99", "number"]];

const figureCells = (f) => [
  number(format.rate(f.perSecond)),
  number(f.perSecond ? format.percent(f.failedShare) : format.none, health(f) === "bad" ? "bad" : ""),
  number(percentile(f, f.p50Seconds)),
  number(percentile(f, f.p99Seconds)),
];

const notesCell = (figures, ...more) => html("td", { class: `remarks ${health(figures) || "note"}` }, [...notes(figures), ...more].filter(Boolean).join(", "));

function podRow(map, pod, blamed) {
  const name = shortName(map, pod.name);
  const link = (fragment, text) => html("a", { href: `${podLink(pod.name)}${fragment}` }, text);
  return html("tr", { "data-pod": pod.name, class: blamed ? "blamed" : undefined },
    html("td", { class: "subject" }, pod.sidecar ? html("a", { class: "pod", href: podLink(pod.name) }, name) : name),
    figureCells(pod),
    html("td", { class: "wide-only" }, pod.node),
    html("td", { class: "wide-only" }, pod.version),
    notesCell(pod, map.silent.find((s) => s.pod === pod.name)?.error),
    html("td", { class: "taps" }, pod.sidecar && [link("#tap=", "Tap"), link("#tap=errors%3Dtrue", "Tap errors")]));
}

const kindBadges = { unmeshed: "no sidecar", other: "no pods on this map" };

export function workload(map, name) {
  const w = map.workloads.find((candidate) => candidate.name === name);
  const own = map.origins.filter((o) => o.workload === name);
  const blamed = new Set(own.flatMap((o) => o.pods ?? []));
  const pods = (w?.pods ?? []).toSorted((a, b) => blamed.has(b.name) - blamed.has(a.name));
  const columns = [["Pod"], ...figureColumns, ["Node", "wide-only"], ["Version", "wide-only"], ["Notes", "remarks"], [""]];
  return [
    html("div", { class: "heading" },
      html("h2", {}, name, pods.length > 0 && html("span", { class: "note" }, plural(pods.length, "pod")),
        w ? kindBadges[w.kind] && badge(kindBadges[w.kind], "") : badge("not on the map now", "warn")),
      html("a", { class: "action", href: "#" }, "Close")),
    own.map((o) => html("p", { class: `verdict ${severityClass(o.severity)}` }, o.summary)),
    pods.length > 0 && html("div", { class: "scroll bounded" }, table(columns, html("tbody", {}, pods.map((pod) => podRow(map, pod, blamed.has(pod.name)))))),
  ];
}

export function edges(map, selected) {
  const shown = map.edges.filter((e) => !selected || e.from === selected || e.to === selected);
  const row = (e) => html("tr", {},
    html("td", { class: "subject ends" }, workloadAnchor(map, e.from), html("span", { class: "note" }, " → "), workloadAnchor(map, e.to)),
    figureCells(e),
    number(e.mtls ?? format.none, e.mtls && e.mtls !== "yes" ? "warn" : ""),
    notesCell(e, !e.destinations && "as the receiver saw it"));
  const columns = [["From → to"], ...figureColumns, ["mTLS", "number", "Whether the calls use mutual TLS"], ["Notes", "remarks"]];
  const rough = map.older > 0 && `; ~ marks the coarse percentiles of older sidecars (${plural(map.older, "pod")})`;
  return shown.length > 0 && [
    html("div", { class: "heading" }, html("h2", {}, selected ? `Edges of ${shortName(map, selected)}` : "Edges", html("span", { class: "note" }, "the worst first", rough))),
    html("div", { class: "scroll bounded" }, table(columns, html("tbody", {}, shown.map(row)))),
  ];
}

export function findings(map, selected) {
  return map.findings.filter((f) => !selected || f.workloads.includes(selected)).map((f) =>
    html("div", { class: `finding ${f.severity}` },
      badge(f.code, severityClass(f.severity)),
      html("div", { class: "words" },
        html("p", {}, f.subject && html("strong", {}, f.subject, " "), prose(f.message)),
        html("p", { class: "note" }, "In ", html("a", { href: podLink(f.pods[0]) }, shortName(map, f.pods[0])),
          f.pods.length > 1 && ` and ${plural(f.pods.length - 1, "other pod")}`, ". ", prose(f.advice ?? "")))));
}
