// How the parts of a map are named and ranked, in the graph and in the tables alike.

import * as format from "../page/format.js";

const noticeableShare = 0.01;

export const shortName = (map, name) => (map.namespace && name.startsWith(`${map.namespace}/`) ? name.slice(map.namespace.length + 1) : name);

export const workloadLink = (name) => `#${new URLSearchParams({ workload: name })}`;

export const podLink = (name) => `pods/${name.split("/").map(encodeURIComponent).join("/")}/`;

export const plural = (n, noun) => `${format.count(n)} ${noun}${n === 1 ? "" : "s"}`;

// health is the class of an edge, a workload or a pod: "bad", "warn" or "".
export function health(figures) {
  if (figures.down || figures.failedShare >= noticeableShare) return figures.background ? "warn" : "bad";
  return figures.setAside?.length || Math.max(figures.retriedShare ?? 0, figures.abandonedShare ?? 0) >= noticeableShare ? "warn" : "";
}

export const severityClass = (severity) => (severity === "error" ? "bad" : "warn");

export const percentile = (figures, seconds) => `${figures.rough ? "~" : ""}${format.latency(seconds)}`;

// notes says what the numbers do not.
export function notes(figures) {
  const failures = figures.failures ?? [];
  return [
    figures.down && `down: ${figures.down}`,
    ...failures.filter((f) => f.cause !== figures.down).map((f) => (failures.length > 1 ? `${f.cause} (${format.percent(f.share)})` : f.cause)),
    figures.abandonedShare && `${format.percent(figures.abandonedShare)} abandoned`,
    figures.background && "in the background",
    figures.retriedShare && `${format.percent(figures.retriedShare)} retried`,
    Array.isArray(figures.setAside) ? `${plural(figures.setAside.length, "backend")} set aside` : figures.setAside,
    !figures.perSecond && figures.open && `${figures.open} open`,
  ].filter(Boolean);
}
