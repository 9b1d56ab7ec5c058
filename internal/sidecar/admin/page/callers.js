// Who has called the pod, beside the policy that judges them.
import { badge, html, number, table } from "./dom.js";
import { count, secondsBetween, span } from "./format.js";

// shownCallers keeps a public port's crowd from filling the page. /callers has them all.
const shownCallers = 50;

const nameOf = (caller) => caller.account || caller.identity || caller.address;
const isRefused = (caller) => Boolean(caller.refusals);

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
    html("td", { class: "name" }, nameOf(caller), " ", badge(caller.identity ? "mutual TLS" : "plaintext", caller.identity ? "good" : "")),
    number(count(caller.requests)),
    number(`${span(secondsBetween(caller.last, now))} ago`),
    html("td", { class: "message" }, (caller.refusals ?? []).map((r) => refusal(r, now))));
}

export function callers({ callers: all, policy: settings, now }) {
  const sorted = all.toSorted((a, b) => isRefused(b) - isRefused(a));
  return [
    policy(settings),
    all.length
      ? table([["Caller"], ["Let in", "number"], ["Last call", "number"], ["Policy"]], html("tbody", {}, sorted.slice(0, shownCallers).map((c) => row(c, now))))
      : html("p", { class: "empty" }, "Nobody has called this pod yet."),
    all.length > shownCallers && html("p", { class: "empty" }, `${all.length - shownCallers} more are at /callers.`),
  ];
}
