// The counts, the findings and the table of a check's page. Only what is in view is built.
"use strict";

const PAGE_ROWS = 50;
const FINDINGS_AT_ONCE = 30;
const OPEN_FINDINGS = 3;
const VERDICTS = ["fail", "error", "warn", "pass", "skip"];

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const { results, findings } = report;
results.forEach((result, place) => (result.place = place));

/** Children that are strings become text, never markup. */
function html(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== undefined && child !== false));
  return node;
}

/** Also takes the strings that stand for NaN and infinity. */
function brief(value) {
  const number = Number(Number(value).toPrecision(3));
  const size = Math.abs(number);
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? number.toExponential() : String(number);
}

const whole = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const badge = (verdict) => html("span", { class: `verdict ${verdict}` }, verdict);
const code = (text) => text && html("code", {}, text);
const operatorOf = ({ op, direction }) => (direction === "backward" ? `${op} (backward pass)` : op);
const causeOf = (finding) => finding.cause ?? "no known cause";
const stockOf = ({ stock }) => (stock ? `; a known loss of ${stock}` : "");
const outputOf = ({ dtype, shape }) => (dtype ? `${dtype} [${shape.join(", ")}]` : "");

function button(text, attributes, action) {
  const node = html("button", attributes, text);
  node.addEventListener("click", action);
  return node;
}

function showHeader() {
  document.title = `opcheck: ${report.input}`;
  const rows = report.backends.map(({ name, version }) => {
    const cells = VERDICTS.map((verdict) => {
      const count = results.filter((r) => r.backend === name && r.verdict === verdict).length;
      return html("td", { class: count > 0 ? verdict : "quiet" }, whole(count));
    });
    return html("tr", {}, html("th", { scope: "row" }, `${name} ${version ?? ""}`), cells);
  });
  const heading = html("tr", {}, ["backend", ...VERDICTS].map((title) => html("th", {}, title)));
  const header = document.querySelector("header");
  header.firstChild.append(html("a", { href: "#results" }, "Go to all results"));
  header.append(html("table", { id: "counts", "aria-label": "Verdicts by backend" }, heading, rows));
}

/** opcheck has drawn and compressed them, and has escaped the names in them. */
function plots(result) {
  const drawn = byId(`plots${result.place}`);
  if (!drawn) return undefined;
  const node = html("div", { class: "plots", "aria-busy": "true" });
  const inflater = new DecompressionStream("deflate");
  const writer = inflater.writable.getWriter();
  writer.write(Uint8Array.from(atob(drawn.textContent), (letter) => letter.charCodeAt(0)));
  writer.close();
  new Response(inflater.readable).text().then((svg) => {
    node.innerHTML = svg;
    node.removeAttribute("aria-busy");
  });
  return node;
}

function sideBySide(result) {
  const cells = results.filter((r) => r.id === result.id).map((r) => {
    const share = r.metrics && ` ${brief(r.metrics.budget_used)}\u00d7 the limit`;
    return html("span", {}, `${r.backend} `, badge(r.verdict), share);
  });
  return html("div", { class: "backends" }, cells);
}

/** Everything about one result. */
function detailsOf(result) {
  const facts = [
    ["Call", code(`${result.id}  ${outputOf(result)}`)],
    ["Module", code(result.module)],
    ["Source", code(result.source)],
    ["Kernel", code(result.implementation)],
    ["Assumed", code(result.variant)],
    ["Inputs", result.generated_inputs && "Generated from statistics"],
    ["Repeats", code(result.repeats)],
    ["Worst", code(result.worst)],
    ["Loss", result.loss_effect !== undefined && `Moved by an estimated ${brief(result.loss_effect)}`],
    ["Backends", sideBySide(result)],
    ["Rerun", code(result.rerun)],
  ].filter(([, value]) => value);
  const list = html("dl", {}, facts.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
  return html("div", {}, result.message && html("p", {}, result.message), plots(result), list);
}

function findingCard(finding, number) {
  const where = `${counted(finding.calls, "call")} on ${finding.backends.join(", ")}${stockOf(finding)}`;
  const title = html("b", {}, `${operatorOf(finding)}: ${causeOf(finding)}`);
  const summary = html("summary", {}, badge(finding.verdict), title, html("span", { class: "quiet" }, where));
  if (finding.effect) summary.append(html("span", {}, finding.effect));
  const card = html("details", {}, summary);
  const list = () => {
    for (const id of FILTERS) byId(id).value = "";
    byId("finding").value = number;
    filterRows();
    byId("finding").focus();
  };
  const fill = () => {
    if (card.children.length > 1) return;
    if (finding.override) card.append(html("p", {}, "To confirm the estimate, run it again ", code(finding.override)));
    card.append(detailsOf(results[finding.example]), button("List its results", {}, list));
  };
  card.addEventListener("toggle", fill);
  card.open = number < OPEN_FINDINGS && !finding.stock;
  if (card.open) fill();
  return card;
}

function showMoreFindings() {
  const shown = byId("findings").children.length;
  const cards = findings.slice(shown, shown + FINDINGS_AT_ONCE).map((f, i) => findingCard(f, shown + i));
  byId("findings").append(...cards);
  byId("more").hidden = shown + cards.length === findings.length;
  if (shown > 0) cards[0].firstChild.focus();
}

const textColumn = (title, key) => ({ title, key, cell: key });
const numberColumn = (title, name) => ({
  title,
  numeric: true,
  key: (r) => (r.metrics ? Number(r.metrics[name]) || 0 : -1),
  cell: (r) => r.metrics && brief(r.metrics[name]),
});
const COLUMNS = [
  { title: "Verdict", key: (r) => VERDICTS.indexOf(r.verdict), cell: (r) => badge(r.verdict) },
  { title: "Call", key: (r) => r.place, cell: callButton },
  textColumn("Operator", operatorOf),
  textColumn("Backend", (r) => r.backend),
  textColumn("Cause", (r) => r.cause ?? ""),
  textColumn("Output", outputOf),
  numberColumn("Max ULP", "max_ulp"),
  numberColumn("\u00d7 limit", "budget_used"),
  textColumn("Module", (r) => r.module ?? ""),
];
const FILTERS = ["search", "verdict", "backend", "op", "finding"];
const view = { rows: [], page: 0, column: COLUMNS[0], descending: false };

/** The call's name, which unfolds its details in a row below. */
function callButton(result) {
  return button(result.id, { class: "name", "aria-expanded": false }, ({ currentTarget }) => {
    const row = currentTarget.closest("tr");
    const open = currentTarget.getAttribute("aria-expanded") === "true";
    currentTarget.setAttribute("aria-expanded", !open);
    if (open) row.nextSibling.remove();
    else row.after(html("tr", {}, html("td", { colspan: COLUMNS.length }, detailsOf(result))));
  });
}

function showPage(page) {
  const last = Math.max(Math.ceil(view.rows.length / PAGE_ROWS) - 1, 0);
  view.page = Math.min(Math.max(page, 0), last);
  const start = view.page * PAGE_ROWS;
  const rows = view.rows.slice(start, start + PAGE_ROWS);
  const cells = (r) => COLUMNS.map((c) => html("td", c.numeric ? { class: "number" } : {}, c.cell(r)));
  byId("rows").replaceChildren(...rows.map((r) => html("tr", {}, cells(r))));
  const range = `${whole(start + 1)} to ${whole(start + rows.length)} of ${whole(view.rows.length)}`;
  byId("range").textContent = rows.length > 0 ? range : "No result matches";
  // A button that is really disabled would drop the keyboard's focus.
  byId("previous").setAttribute("aria-disabled", view.page === 0);
  byId("next").setAttribute("aria-disabled", view.page === last);
}

function sortRows() {
  const sign = view.descending ? -1 : 1;
  view.rows = view.rows
    .map((result) => ({ result, key: view.column.key(result) }))
    .sort((a, b) => (a.key < b.key ? -sign : a.key > b.key ? sign : a.result.place - b.result.place))
    .map(({ result }) => result);
  const order = view.descending ? "descending" : "ascending";
  COLUMNS.forEach((column, i) => {
    byId("columns").children[i].setAttribute("aria-sort", column === view.column ? order : "none");
  });
  showPage(0);
}

function searchText(r) {
  r.text ??= [r.id, operatorOf(r), r.backend, r.cause, r.message, r.dtype, r.module, r.source]
    .join(" ").toLowerCase();
  return r.text;
}

function filterRows() {
  const [search, verdict, backend, op, finding] = FILTERS.map((id) => byId(id).value);
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  view.rows = (finding ? findings[finding].results.map((place) => results[place]) : results).filter(
    (r) => (!verdict || r.verdict === verdict) && (!backend || r.backend === backend) &&
      (!op || r.op === op) && words.every((word) => searchText(r).includes(word)));
  sortRows();
}

function setUpTable() {
  const offer = (id, text, value = text) => byId(id).append(new Option(text, value));
  for (const verdict of VERDICTS) offer("verdict", verdict);
  for (const { name } of report.backends) offer("backend", name);
  for (const op of [...new Set(results.map((r) => r.op))].filter(Boolean).sort()) offer("op", op);
  findings.forEach((finding, i) => offer("finding", `${operatorOf(finding)}: ${causeOf(finding)}`, i));
  for (const column of COLUMNS) {
    const sort = () => {
      view.descending = column === view.column ? !view.descending : Boolean(column.numeric);
      view.column = column;
      sortRows();
    };
    byId("columns").append(html("th", column.numeric ? { class: "number" } : {}, button(column.title, {}, sort)));
  }
  for (const id of FILTERS) byId(id).addEventListener("input", filterRows);
  byId("previous").addEventListener("click", () => showPage(view.page - 1));
  byId("next").addEventListener("click", () => showPage(view.page + 1));
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  });
  filterRows();
}

showHeader();
showMoreFindings();
byId("more").addEventListener("click", showMoreFindings);
setUpTable();
