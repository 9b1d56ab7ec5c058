// The routes of the selected destination, in the order in which a request tries them.

import { badge, html, table } from "./dom.js";
import { percent } from "./format.js";

const longTable = 12;

const nameOf = (route) => (route.rule ? [`${route.route} `, html("span", { class: "note" }, `${route.kind}, rule ${route.rule}`)] : route.name || "otherwise");

function target({ cluster, service, invalid, share }) {
  return html("p", {}, `${percent(share)} `, invalid ? [badge("invalid", "bad"), ` ${invalid}`] : service || cluster);
}

const row = (route) =>
  html("tr", {},
    html("td", { class: "peer" }, nameOf(route)),
    html("td", { class: "peer" }, route.match.replace(/^requests where /, "")),
    html("td", { class: "peer" }, route.answer || route.targets.map(target), (route.filters ?? []).map((filter) => html("p", { class: "note" }, filter))));

// routes shows nothing for a destination that sends everything to one cluster.
export function routes({ name, routes: all = [] }) {
  if (all.length <= 1 && all.every((route) => !route.rule && !route.filters && route.targets.length === 1)) return null;
  return html("section", { class: "card routes" },
    html("div", { class: "heading" }, html("h2", {}, "Routes ", html("span", { class: "note" }, `of ${name}; the first that matches applies`))),
    html("div", { class: `scroll ${all.length > longTable ? "bounded" : ""}` }, table([["Route"], ["Matches"], ["Goes to"]], html("tbody", {}, all.map(row)))));
}
