// Who has called the pod, beside the policy that judges them.
import { badge, html, number, table } from "./dom.js";
import { count, none, percent, rate, secondsBetween, span } from "./format.js";

// shownCallers keeps a public port's crowd from filling the page. /callers has them all.
const shownCallers = 50;

const sum = (all, value) => all.reduce((total, each) => total + (value(each) ?? 0), 0);
const latest = (all, time) => all.reduce((a, b) => (Date.parse(time(b)) > Date.parse(time(a)) ? b : a));

// join makes one caller of the unmeshed pods of a workload.
function join(members) {
  const [first] = members;
  const perSecond = (share) => sum(members, (c) => c.recent && c.recent.perSecond * share(c.recent));
  const refusals = Map.groupBy(members.flatMap((c) => c.refusals ?? []), (r) => `${r.reason} ${r.enforced}`);
  const pod = first.pod === first.workload ? "" : `${first.pod} · `;
  return {
    name: first.account || first.identity || first.workload || first.address,
    where: first.workload && (members.length > 1 ? `${members.length} pods` : pod + first.address),
    mtls: Boolean(first.identity),
    perSecond: perSecond(() => 1),
    failedPerSecond: perSecond((r) => Math.max(0, r.failedShare - (r.refusedShare ?? 0))),
    requests: sum(members, (c) => c.requests),
    last: latest(members, (c) => c.last).last,
    refusals: [...refusals.values()].map((same) => ({ ...latest(same, (r) => r.time), count: sum(same, (r) => r.count) })),
  };
}

function policy(settings) {
  const inForce = settings.filter((s) => s.name === "mtls" || s.source !== "default");
  return html("dl", { class: "policy" }, inForce.map((s) =>
    html("div", {}, html("dt", {}, s.name), html("dd", {}, html("code", {}, s.value), " ", html("span", { class: "note" }, s.source)))));
}

function refusal(r, now) {
  return html("p", {},
    badge(`${r.enforced ? "refused" : "would refuse"} ${count(r.count)}`, r.enforced ? "bad" : "warn"), " ",
    html("strong", {}, r.reason), ` ${r.detail} `, html("span", { class: "note" }, `${span(secondsBetween(r.time, now))} ago`));
}

function row(caller, now) {
  return html("tr", {},
    html("td", { class: "name" }, caller.name, " ", badge(caller.mtls ? "mutual TLS" : "plaintext", caller.mtls ? "good" : ""), " ",
      html("span", { class: "note" }, caller.where)),
    number(rate(caller.perSecond)),
    number(caller.perSecond ? percent(caller.failedPerSecond / caller.perSecond) : none, caller.failedPerSecond ? "bad" : ""),
    number(count(caller.requests)),
    number(`${span(secondsBetween(caller.last, now))} ago`),
    html("td", { class: "message" }, caller.refusals.map((r) => refusal(r, now))));
}

const columns = [
  ["Caller"], ["Per second", "number", "In the last 10 s, refused calls included"],
  ["Failed", "number", "The share of those that were let in and then failed"],
  ["Let in", "number", "Since the sidecar started"], ["Last call", "number"], ["Refusals"],
];

export function callers({ callers: each, policy: settings, now }) {
  const all = [...Map.groupBy(each, (c) => c.identity || c.workload || c.address).values()].map(join);
  // The refused come first, then those that are calling now. An order by rate would make the rows jump.
  const rank = (c) => (c.refusals.length ? 0 : c.perSecond ? 1 : 2);
  const shown = all.toSorted((a, b) => rank(a) - rank(b)).slice(0, shownCallers);
  return [
    policy(settings),
    all.length ? table(columns, html("tbody", {}, shown.map((c) => row(c, now)))) : html("p", { class: "empty" }, "Nobody has called this pod yet."),
    all.length > shownCallers && html("p", { class: "empty" }, `${all.length - shownCallers} more are at /callers.`),
  ];
}
