// The three plots of a result's evidence, as SVG.
"use strict";

const FRAME = { width: 380, height: 200, left: 46, right: 368, top: 10, bottom: 176 };

/** Children that are strings become text, never markup. */
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== undefined && child !== false));
  return node;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Also takes the strings that stand for NaN and infinity. */
function brief(value, digits = 3) {
  const number = Number(Number(value).toPrecision(digits));
  const size = Math.abs(number);
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? number.toExponential() : String(number);
}

const scale = (low, high, from, to) => (value) =>
  from + (to - from) * (high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0.5);
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
const below = (x, text, anchor = "middle") => label(x, FRAME.bottom + 15, anchor, text);
const beside = (y, text) => label(FRAME.left - 6, y + 3, "end", text);
const level = (y, text) => [
  svg("line", { class: "grid", x1: FRAME.left, x2: FRAME.right, y1: y, y2: y }),
  beside(y, text),
];

function figure(title, caption, marks) {
  const box = { viewBox: `0 0 ${FRAME.width} ${FRAME.height}`, role: "img", "aria-label": title };
  return html("figure", {}, html("figcaption", {}, html("b", {}, title), caption), svg("svg", box, marks));
}

function errorPlot(evidence) {
  const points = evidence.points.map((point) => point.map(Number)).sort((a, b) => a[0] - b[0]);
  if (points.length === 0) return undefined;
  const sizes = points.flatMap(([, ...pair]) => pair).filter((size) => size > 0 && size < Infinity);
  const high = sizes.length > 0 ? Math.floor(Math.log10(Math.max(...sizes))) + 1 : 0;
  const low = Math.max(Math.floor(Math.log10(Math.min(...sizes, 10 ** (high - 1)))), high - 12);
  const height = scale(low, high, FRAME.bottom, FRAME.top);
  const y = (size) => height(Math.min(Math.max(Math.log10(size), low), high));
  const [first, last] = [points[0][0], points.at(-1)[0]];
  const x = scale(first, last, FRAME.left + 4, FRAME.right - 4);

  const marks = [];
  const step = Math.ceil((high - low) / 5);
  for (let power = high; power >= low; power -= step) marks.push(...level(height(power), `1e${power}`));
  for (const value of new Set([first, first / 2 + last / 2, last])) {
    marks.push(below(x(value), brief(value), value === last ? "end" : "middle"));
  }
  const budget = points.map(([at, , allowed]) => `${x(at)},${y(allowed)}`);
  marks.push(svg("polyline", { class: "budget", points: budget.join(" ") }));
  for (const [at, error, allowed] of points) {
    const tip = `At ${brief(at, 6)}: error ${brief(error)}, allowed ${brief(allowed)}`;
    const dot = { class: error > allowed ? "beyond" : "within", cx: x(at), cy: y(error), r: 2.2 };
    marks.push(svg("circle", dot, svg("title", {}, tip)));
  }
  const title = `Error against ${evidence.against ?? "the exact result"}`;
  return figure(title, "The line is the budget; red is beyond it", marks);
}

function ulpHistogram({ ulps }) {
  if (ulps.length === 0) return undefined;
  const LAST_BIN = 25;
  const bins = Math.max(ulps.length, 6);
  const width = (FRAME.right - FRAME.left) / bins;
  const most = Math.ceil(Math.log10(Math.max(...ulps, 2)));
  // Logarithmic, so that one wild element shows beside thousands.
  const y = scale(-0.25, most, FRAME.bottom, FRAME.top);
  const limit = (bin) => (bin <= 10 ? String(2 ** (bin - 1)) : `2^${bin - 1}`);
  const name = (bin) => (bin === LAST_BIN ? "more" : `\u2264${limit(bin)}`);
  const marks = [];
  for (let power = 0; power <= most; ++power) marks.push(...level(y(power), String(10 ** power)));
  for (let bin = 0; bin < bins; ++bin) {
    const x = FRAME.left + bin * width;
    if (bin % Math.ceil(bins / 7) === 0) marks.push(below(x + width / 2, name(bin)));
    if (!ulps[bin]) continue;
    const top = y(Math.log10(ulps[bin]));
    const bar = { class: "within", x: x + 1, y: top, width: width - 2, height: FRAME.bottom - top };
    marks.push(svg("rect", bar, svg("title", {}, `${name(bin)} ULP: ${ulps[bin]}`)));
  }
  const total = ulps.reduce((sum, count) => sum + count);
  return figure("Error in ULP", `Counts of ${total} sampled elements`, marks);
}

function errorMap({ map, map_columns: columns }, shape) {
  const KEY = ["within", "\u226410\u00d7", "\u2264100\u00d7", "\u22641000\u00d7", "more"];
  const top = FRAME.top + 16;
  const width = (FRAME.right - FRAME.left) / columns;
  const height = (FRAME.bottom - top) / (map.length / columns);
  const marks = KEY.flatMap((text, heat) => {
    const x = FRAME.left + heat * 64;
    const swatch = svg("rect", { class: `heat${heat}`, x, y: FRAME.top, width: 9, height: 9 });
    return [swatch, label(x + 13, FRAME.top + 8, "start", text)];
  });
  [...map].forEach((heat, cell) => {
    if (!KEY[heat]) return;
    const [x, y] = [FRAME.left + (cell % columns) * width, top + Math.floor(cell / columns) * height];
    marks.push(svg("rect", { class: `cell heat${heat}`, x, y, width: width - 1, height: height - 1 }));
  });
  const rows = shape.slice(0, -1).reduce((product, extent) => product * extent, 1);
  marks.push(below(FRAME.left, "0", "start"), below(FRAME.right, String((shape.at(-1) ?? 1) - 1), "end"));
  marks.push(beside(top + 4, "0"), beside(FRAME.bottom - 5, String(rows - 1)));
  return figure("Where the error lies", "Last axis across, the others down; blank is not sampled", marks);
}

function plots({ evidence, shape }) {
  const figures = [errorPlot(evidence), ulpHistogram(evidence), errorMap(evidence, shape ?? [])];
  return html("div", { class: "plots" }, figures);
}
