// Numbers as people read them.

export const none = "–";

export const count = (n) => n.toLocaleString("en-US");

const short = (x) => (x >= 100 ? count(Math.round(x)) : x.toFixed(x >= 10 ? 0 : 1));

export const rate = (perSecond) => (perSecond ? short(perSecond) : none);

export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return share ? `${short(100 * share)}%` : "0%";
}

export function latency(seconds) {
  if (!seconds) return none;
  if (seconds < 0.001) return `${Math.round(seconds * 1e6)} µs`;
  // Three digits keep rounding well below the error of a percentile.
  const digits = (x) => (x >= 100 ? count(Math.round(x)) : x.toPrecision(3));
  return seconds < 1 ? `${digits(seconds * 1000)} ms` : `${digits(seconds)} s`;
}

// accountOf shortens a SPIFFE ID to "namespace/account", if it has that form.
export const accountOf = (identity) => identity?.replace(/^spiffe:\/\/[^/]+\/ns\/([^/]+)\/sa\/([^/]+)$/, "$1/$2");

export function span(seconds) {
  const s = Math.max(0, Math.round(seconds));
  if (s < 120) return `${s} s`;
  if (s < 7200) return `${Math.floor(s / 60)} min`;
  return s < 172800 ? `${Math.floor(s / 3600)} h` : `${Math.floor(s / 86400)} days`;
}

// Times are compared with the sidecar's clock, not the browser's.
export const secondsBetween = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;
