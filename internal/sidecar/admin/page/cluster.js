// One cluster of the selected destination: the circle of its backends, and their table.

import { badge, html, number, svg, table } from "./dom.js";
import { count, latency, none, percent, secondsBetween, span } from "./format.js";
import { routes } from "./routes.js";

const stateKinds = {
  "active": "good", "slow-start": "warn", "probation": "warn", "draining": "warn",
  "backoff": "bad", "ejected": "bad", "failed-check": "bad", "unhealthy": "bad",
};

// The circle's radii, in a box from -160 to 160.
const ring = { inner: 88, outer: 100, window: 112, barStart: 116, barEnd: 156 };
// Among more backends than this, gaps would shimmer and single arcs vanish; so there are no gaps, and the
// arcs that matter are thickened.
const denseAbove = 150;

function point(turn, radius) {
  const angle = 2 * Math.PI * turn;
  return `${(radius * Math.sin(angle)).toFixed(2)} ${(-radius * Math.cos(angle)).toFixed(2)}`;
}

function sector(from, to, inner, outer) {
  const large = to - from > 0.5 ? 1 : 0;
  return `M${point(from, outer)}A${outer} ${outer} 0 ${large} 1 ${point(to, outer)}` +
    `L${point(to, inner)}A${inner} ${inner} 0 ${large} 0 ${point(from, inner)}Z`;
}

// arcs gives each backend its part of the circle. Where there is no one circle, as with rendezvous or
// several priorities, the parts are equal.
function arcs(backends) {
  const placed = backends.every((b, i) => i === 0 || b.position > backends[i - 1].position);
  return backends.map((b, i) => placed
    ? [b.position, backends[i + 1]?.position ?? 1 + backends[0].position]
    : [i / backends.length, (i + 1) / backends.length]);
}

const nameOf = (b) => b.pod || b.address;

function circle(cluster, highlighted) {
  const { backends } = cluster;
  const dense = backends.length > denseAbove;
  const topShare = Math.max(...backends.map((b) => b.share), 1e-9);
  const parts = arcs(backends).map(([start, end], i) => {
    const b = backends[i];
    const gap = dense ? 0 : Math.min(0.002, (end - start) / 8);
    const [from, to] = [start + gap, end - gap];
    const kind = b.state === "active" ? "" : stateKinds[b.state];
    const stands = b.inWindow || kind;
    const classes = [b.inWindow ? "inside" : "outside", kind, stands && "stands", b.address === highlighted && "highlighted"];
    return svg("g", { "data-backend": b.address, class: classes.filter(Boolean).join(" ") },
      svg("title", {}, `${nameOf(b)}: ${b.state}, ${percent(b.share)} of draws`),
      svg("path", { class: "arc", d: sector(from, to, ring.inner, stands ? ring.window : ring.outer) }),
      b.share > 0 && svg("path", {
        class: "bar",
        d: sector(from, to, ring.barStart, ring.barStart + ((ring.barEnd - ring.barStart) * b.share) / topShare),
      }));
  });
  const label = `${cluster.windowSize} of ${backends.length} backends are in this pod's window`;
  return svg("svg", { class: `circle ${dense ? "dense" : ""}`, viewBox: "-160 -160 320 320", role: "img", "aria-label": label },
    svg("circle", { class: "guide", r: ring.barEnd }),
    parts.toSorted((a, b) => a.classList.contains("stands") - b.classList.contains("stands")),
    svg("text", { class: "figure", y: 2 }, `${cluster.windowSize} of ${backends.length}`),
    svg("text", { class: "caption", y: 24 }, "in this pod's window"));
}

function legend() {
  const key = (kind, text) => html("li", { class: kind }, text);
  return html("ul", { class: "legend" },
    key("inside", "in the window"), key("outside", "outside it"), key("warn", "warming or draining"), key("bad", "failing"), key("bar", "share of draws"));
}

function row(b, now, highlighted) {
  const failure = b.lastFailure;
  const back = b.ejectedUntil ? secondsBetween(now, b.ejectedUntil) : 0;
  const idle = b.state === "active" && !b.inWindow;
  return html("tr", { "data-backend": b.address, class: `${idle ? "faint" : ""} ${b.address === highlighted ? "highlighted" : ""}` },
    html("td", { class: "name", title: [b.address, b.identity, b.zone].filter(Boolean).join(" · ") },
      nameOf(b), " ", html("span", { class: "note" }, [b.node, !b.identity && "unmeshed"].filter(Boolean).join(" · ")),
      b.ejection && b.state === "ejected" && html("p", { class: "note" }, b.ejection.detail)),
    html("td", {}, idle ? badge("outside", "") : badge(back > 0 ? `${b.state}, back in ${span(back)}` : b.state, stateKinds[b.state] ?? "")),
    number(b.share ? percent(b.share) : none),
    number(b.inFlight),
    number(b.requests && b.reportedLoad >= 0 ? b.reportedLoad : none),
    number(b.cost ? b.cost.toFixed(2) : none),
    number(latency(b.latencySeconds)),
    number(count(b.requests)),
    html("td", {
      class: `number ${b.failures ? "bad" : ""}`,
      title: failure && `${span(secondsBetween(failure.time, now))} ago, ${failure.reason}: ${failure.detail}`,
    }, count(b.failures)));
}

const columns = [
  ["Backend"], ["State"], ["Share", "number", "Its part of this pod's draws"], ["In flight", "number", "This pod's open requests to it"],
  ["Load", "number", "Open requests from all callers, as it last reported"], ["Cost", "number", "Of two backends drawn, the cheaper gets the request"],
  ["Latency", "number"], ["Attempts", "number"], ["Failed", "number"],
];

// With more backends than this, the table scrolls by itself.
const longTable = 40;

// What is wrong comes first, then the window.
const rank = (b) => (stateKinds[b.state] === "bad" ? 0 : b.inWindow ? 1 : b.state === "active" ? 3 : 2);
const byName = new Intl.Collator("en", { numeric: true }).compare;
const byTrouble = (a, b) => rank(a) - rank(b) || byName(nameOf(a), nameOf(b));

function settings(cluster) {
  const always = ["balancer", "window", "subsetting"];
  return cluster.settings.filter((s) => s.source !== "default" || s.problems || always.includes(s.name)).map((s) =>
    html("span", { class: `setting ${s.problems ? "bad" : ""}`, title: s.problems?.join("; ") },
      `${s.name} `, html("strong", {}, s.value), s.source !== "default" && html("span", { class: "note" }, ` from ${s.source}`),
      s.name === "subsetting" && s.value.toLowerCase() !== cluster.subsetting && html("span", { class: "note" }, `, but ${cluster.subsetting} for now`)));
}

// merge makes one destination of the addresses that share a name. Those of a workload's pods have one backend each.
export function merge(destinations) {
  const proxied = destinations.filter((d) => d.handling === "proxied");
  const [first] = proxied;
  if (first?.kind !== "pod") return first;
  const all = proxied.flatMap((d) => d.clusters);
  return { ...first, clusters: all.slice(0, 1).map((c) => ({ ...c, backends: all.flatMap((each) => each.backends) })) };
}

// pods is for a workload whose pods the application calls by address, so that there is no window and no draw.
function pods(destination, now) {
  const backends = destination.clusters.flatMap((c) => c.backends).toSorted(byTrouble);
  const several = (b) => backends.filter((other) => other.pod === b.pod).length > 1;
  const rows = backends.map((b) => row({ ...b, pod: several(b) ? `${b.pod} at ${b.address}` : b.pod, share: 0, cost: 0, ejectedUntil: null }, now));
  return html("section", { class: "card" },
    html("div", { class: "heading" }, html("h2", {}, destination.name, " ", html("span", { class: "note" }, "pods that are called by address, so nothing is balanced"))),
    backendTable(rows));
}

const backendTable = (rows) => html("div", { class: `scroll backends ${rows.length > longTable ? "bounded" : ""}` }, table(columns, html("tbody", {}, rows)));

// otherName is that of a cluster which is not simply its destination's own.
const otherName = (destination, cluster) => (cluster.service ? cluster.service !== destination.name && cluster.service : destination.clusters.length > 1 && cluster.name);

export function clusters(destination, now, highlighted) {
  if (destination.kind === "pod") return pods(destination, now);
  return [routes(destination), destination.clusters.map((cluster) => {
    const rows = cluster.backends.toSorted(byTrouble);
    return html("section", { class: "card" },
      html("div", { class: "heading" },
        html("h2", {}, destination.name, " ", otherName(destination, cluster) && html("span", { class: "note" }, otherName(destination, cluster)),
          cluster.panicking && badge("panic", "bad"), cluster.queued > 0 && badge(`${cluster.queued} queued`, "warn")),
        html("div", { class: "settings" }, settings(cluster))),
      rows.length === 0
        ? html("p", { class: "empty" }, "No endpoints.")
        : html("div", { class: "cluster" },
          html("div", {}, circle(cluster, highlighted), legend(), cluster.windowReason && html("p", { class: "note reason" }, cluster.windowReason)),
          backendTable(rows.map((b) => row(b, now, highlighted)))));
  })];
}
