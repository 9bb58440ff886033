// Draws the JSON that `braze profile --json` prints. Names are the model's and untrusted: they only become text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const profile = JSON.parse(byId("profile").textContent);
const { launches, kinds, limits } = profile;
const ran = launches.filter((launch) => launch.ran);

const COLORS = ["#3b73d9", "#d9730d", "#1d9a6c", "#8e5bd0", "#c9508f", "#1797ad", "#a08a12", "#9a6246", "#5c62b8"];
const colorOf = (kind) => COLORS[kind] ?? "#7d8796";

const endOf = (launch) => launch.start_us + launch.duration_us;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

let chosen = launches[kinds[0].launches[0]];
let view = { start: 0, end: endOf(ran[Math.min(ran.length, 18) - 1]) };

// Text

const escapeControl = (c) => (c === "\n" ? "\\n" : "\\x" + c.charCodeAt(0).toString(16).padStart(2, "0"));
const shown = (name) => name.replace(/[\x00-\x1f\x7f]/g, escapeControl);
const time = (us) => (us < 1000 ? `${us.toFixed(1)} µs` : `${(us / 1000).toFixed(3)} ms`);
const percent = (part, digits = 0) => `${(100 * part).toFixed(digits)}%`;

function scaled(value, unit) {
  if (value === null) return "–";
  const power = value > 0 ? clamp(Math.floor(Math.log10(value) / 3 + 1e-9), 0, 5) : 0;
  return `${Number((value / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T", "P"][power]}${unit}`;
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const swatch = (kind) => html("span", { class: "swatch", style: `background: ${colorOf(kind)}` });
const named = (item, kind) => html("span", {}, swatch(kind), shown(item.name));

function metered(text, part, kind) {
  if (part === null) return text;
  const bar = html("span", { style: `width: ${percent(Math.min(part, 1), 1)}; background: ${colorOf(kind)}` });
  return html("span", { title: percent(part) }, text, html("span", { class: "meter" }, bar));
}

function drawSummary() {
  const dims = Object.entries(profile.dims).map(([name, value]) => `${shown(name)}=${value}`);
  byId("subject").textContent = [profile.device, dims.join(", "), profile.method].filter(Boolean).join(" · ");
  const totals = [
    [`${launches.length} launches`, profile.launches_us],
    ["+ gaps", profile.gaps_us],
    ["− overlap", profile.overlap_us],
    ["= total", profile.total_us],
    ["unprofiled", profile.unprofiled_us],
  ];
  byId("totals").append(...totals.map(([name, us]) => html("div", {}, html("dt", {}, name), html("dd", {}, time(us)))));
  byId("notes").append(...profile.notes.map((note) => html("p", {}, note)));
  byId("method").append(
    html("p", {}, `Times: medians by ${profile.method_text}. Bytes and FLOPs are the least that a launch must do.`),
    html("p", {}, `Limits: ${limits.source}`),
  );
}

// Timeline

function drawOverview() {
  const width = byId("overview").clientWidth;
  const x = (us) => (us / profile.total_us) * width;
  const box = (start, end, attributes) =>
    svg("rect", { x: x(start), width: x(end - start), y: 3, height: 20, ...attributes });
  byId("overview").replaceChildren(
    ...ran.map((launch) => box(endOf(launch) - launch.time_us, endOf(launch), { fill: colorOf(launch.kind) })),
    box(0, view.start, { class: "shade" }),
    box(view.end, Math.max(view.end, profile.total_us), { class: "shade" }),
    box(view.start, view.end, { class: "window", y: 1, height: 24, rx: 3 }),
  );
}

function timeTicks(x, width) {
  const rough = ((view.end - view.start) * 110) / width;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * ([1, 2, 5].find((factor) => decade * factor >= rough) ?? 10);
  const ticks = [];
  for (let i = Math.ceil(view.start / step); i * step <= view.end; ++i) {
    const at = x(i * step);
    const value = Number((i * step).toPrecision(9));
    const label = step >= 1000 ? `${value / 1000} ms` : `${value} µs`;
    ticks.push(
      svg("line", { class: "grid", x1: at, x2: at, y1: 6, y2: 78 }),
      svg("text", { x: at + 4, y: 16 }, at + 50 < width ? label : ""),
    );
  }
  return ticks;
}

function timelineLegend() {
  const entries = [["charged to a launch", { fill: "#7d8796" }], ["gap: the device is idle", { class: "gap" }]];
  if (profile.overlap_us > 0) entries.push(["overlap: started early, waiting", { fill: "#7d8796", class: "wait" }]);
  return entries.flatMap(([text, look], i) => [
    svg("rect", { x: 160 * i, y: 88, width: 10, height: 10, rx: 2, ...look }),
    svg("text", { x: 160 * i + 15, y: 97 }, text),
  ]);
}

function drawTimeline() {
  const width = byId("timeline").clientWidth;
  const x = (us) => ((us - view.start) / (view.end - view.start)) * width;
  const box = (start, end, attributes, hint) => {
    const left = Math.max(x(start), -4);
    const length = Math.max(Math.min(x(end), width + 4) - left - 0.5, 0.5);
    return x(end) < 0 ? "" : svg("rect", { x: left, width: length, ...attributes }, svg("title", {}, hint));
  };
  const shapes = [];
  const isVisible = (launch) => endOf(launch) >= view.start && launch.start_us - launch.gap_us <= view.end;
  for (const launch of ran.filter(isVisible)) {
    const { index, start_us: start, gap_us: gap, overlap_us: overlap } = launch;
    const name = shown(launch.name);
    const look = { fill: colorOf(launch.kind), "data-launch": index };
    const hint = `#${index} ${name}: ${time(launch.time_us)}\n${shown(launch.nodes[0] ?? "")}`;
    const classes = launch === chosen ? "launch chosen" : "launch";
    shapes.push(box(start + overlap, endOf(launch), { ...look, class: classes, y: 22, height: 38, rx: 2 }, hint));
    if (gap > 0) shapes.push(box(start - gap, start, { class: "gap", y: 63, height: 13 }, `gap: ${time(gap)}`));
    if (overlap > 0) {
      const wait = { ...look, class: "wait", y: 63 + 7 * (index % 2), height: 6 };
      shapes.push(box(start, start + overlap, wait, `#${index} waits ${time(overlap)}`));
    }
    const left = Math.max(x(start + overlap), 0) + 5;
    const room = Math.floor((Math.min(x(endOf(launch)), width) - left - 2) / 6.6);
    if (room < 4) continue;
    const cut = name.length <= room ? name : name.slice(0, room - 1) + "…";
    shapes.push(svg("text", { class: "label", x: left, y: 38 }, cut));
    const charged = time(launch.time_us);
    if (room >= charged.length) shapes.push(svg("text", { class: "label", x: left, y: 53 }, charged));
  }
  byId("timeline").replaceChildren(...timeTicks(x, width), ...shapes, ...timelineLegend());
  drawOverview();
}

function showSpan(start, length) {
  length = clamp(length, Math.min(1, profile.total_us), profile.total_us);
  start = clamp(start, 0, profile.total_us - length);
  view = { start, end: start + length };
  drawTimeline();
}

function listenToTimeline() {
  const [timeline, overview] = [byId("timeline"), byId("overview")];
  const span = () => view.end - view.start;
  const across = (event, node) => (event.clientX - node.getBoundingClientRect().left) / node.clientWidth;
  const zoom = (event) => {
    event.preventDefault();
    const at = across(event, timeline);
    const length = span() * Math.exp(clamp(event.deltaY, -100, 100) / 400);
    showSpan(view.start + at * (span() - length) + (event.deltaX / timeline.clientWidth) * length, length);
  };
  timeline.addEventListener("wheel", zoom, { passive: false });

  // Redrawing replaces the shape under the pointer, so clicks are told from drags here.
  timeline.onpointerdown = (down) => {
    const from = view.start;
    const launch = launches[down.target.dataset.launch];
    timeline.onpointermove = (move) => {
      if (move.buttons) showSpan(from + (across(down, timeline) - across(move, timeline)) * span(), span());
    };
    timeline.onpointerup = (up) => {
      timeline.onpointermove = timeline.onpointerup = null;
      if (launch && Math.abs(up.clientX - down.clientX) < 4) choose(launch);
    };
  };
  overview.onpointerdown = overview.onpointermove = (event) => {
    if (event.buttons) showSpan(across(event, overview) * profile.total_us - span() / 2, span());
  };
  document.onkeydown = (event) => {
    const next = launches[chosen.index + { ArrowLeft: -1, ArrowRight: 1 }[event.key]];
    if (next && event.target !== byId("filter")) choose(next);
  };
}

// Roofline

function logAxis(values, from, to) {
  const high = Math.log10(Math.max(...values) * 2);
  const low = Math.min(Math.log10(Math.min(...values) / 2), high - 2);
  const ticks = [];
  for (let power = Math.ceil(low); power <= high; ++power) ticks.push(10 ** power);
  const at = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  return { ticks, at, least: 10 ** low, most: 10 ** high };
}

// Each label takes the first place around its circle that hides nothing; one with no room is left to its tooltip.
function labelPoints(points, width) {
  const taken = points.map(({ x, y, r }) => ({ left: x - r, right: x + r, top: y - r, bottom: y + r }));
  const collide = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return points.flatMap(({ x, y, r, name }) => {
    const length = 6.2 * name.length;
    const [before, below] = [x - r - 4 - length, y + r + 2];
    const places = [[x + r + 4, y - 2], [x - length / 2, below], [before, y - 6], [x + r - length, below]];
    const place = places
      .map(([left, top]) => ({ left, top, right: left + length, bottom: top + 12 }))
      .find((box) => box.left > 0 && box.right < width && !taken.some((other) => collide(box, other)));
    if (!place) return [];
    taken.push(place);
    return [svg("text", { class: "name", x: place.left, y: place.top + 10 }, name)];
  });
}

function drawRoofline() {
  const plot = byId("roofline");
  const [left, right, top, bottom] = [80, plot.clientWidth - 84, 8, 254];
  // A launch that is all overhead would stretch the axes and squeeze the rest.
  const plotted = kinds.filter((kind) => kind.flops_per_second > 0 && kind.bytes > 0 && kind.share >= 0.002);
  if (plotted.length === 0) return plot.replaceChildren(svg("text", { x: 0, y: 20 }, "No time goes to arithmetic."));
  const bandwidth = limits.bytes_per_second;
  const isUsed = ([unit, peak]) => peak && plotted.some((kind) => kind.unit === unit);
  const peaks = Object.entries(limits.flops_per_second).filter(isUsed);
  const intensities = plotted.map((kind) => kind.flops / kind.bytes);
  const x = logAxis([...intensities, ...(bandwidth ? peaks.map(([, peak]) => peak / bandwidth) : [])], left, right);
  const y = logAxis([...plotted.map((kind) => kind.flops_per_second), ...peaks.map(([, peak]) => peak)], bottom, top);

  const line = (look, x1, y1, x2, y2) =>
    svg("line", { class: look, x1: x.at(x1), y1: y.at(y1), x2: x.at(x2), y2: y.at(y2) });
  const text = (anchor, position, words) => svg("text", { "text-anchor": anchor, ...position }, words);
  const shapes = [text("middle", { x: (left + right) / 2, y: bottom + 32 }, "FLOPs a byte")];
  for (const tick of x.ticks) {
    const label = text("middle", { x: x.at(tick), y: bottom + 16 }, Number(tick.toPrecision(1)));
    shapes.push(line("grid", tick, y.least, tick, y.most), label);
  }
  for (const tick of y.ticks) {
    const label = text("end", { x: left - 6, y: y.at(tick) + 4 }, scaled(tick, "FLOP/s"));
    shapes.push(line("grid", x.least, tick, x.most, tick), label);
  }
  for (const [unit, peak] of peaks) {
    shapes.push(
      line("roof", bandwidth ? peak / bandwidth : x.least, peak, x.most, peak),
      text("start", { x: right + 6, y: y.at(peak) - 2 }, unit),
      text("start", { x: right + 6, y: y.at(peak) + 11 }, scaled(peak, "FLOP/s")),
    );
  }
  const from = Math.max(x.least, y.least / bandwidth);
  const to = Math.min(x.most, (peaks.length ? Math.max(...peaks.map(([, peak]) => peak)) : y.most) / bandwidth);
  if (bandwidth && from < to) {
    const [x1, y1, x2, y2] = [x.at(from), y.at(from * bandwidth), x.at(to), y.at(to * bandwidth)];
    const degrees = (Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI;
    const transform = `translate(${(x1 + x2) / 2} ${(y1 + y2) / 2}) rotate(${degrees})`;
    const label = text("middle", { y: -6, transform }, scaled(bandwidth, "B/s"));
    shapes.push(line("roof", from, from * bandwidth, to, to * bandwidth), label);
  }

  const points = plotted.map((kind, i) => ({
    kind,
    name: shown(kind.name),
    x: x.at(intensities[i]),
    y: y.at(kind.flops_per_second),
    r: 3.5 + 14 * Math.sqrt(kind.share),
  }));
  for (const { kind, name, x: cx, y: cy, r } of points) {
    const first = launches[kind.launches[0]];
    const look = { cx, cy, r, fill: colorOf(first.kind), class: first.kind === chosen.kind ? "chosen" : "" };
    const hint = `${name}: ${percent(kind.share, 1)} of the time\n${shown(kind.where)}`;
    const circle = svg("circle", look, svg("title", {}, hint));
    circle.onclick = () => choose(first);
    shapes.push(circle);
  }
  plot.replaceChildren(...shapes, ...labelPoints(points, right));
}

// The chosen launch

function drawDetails() {
  const launch = chosen;
  const work = (amount, unit, rate, part, limit) => {
    const against = part === null ? "" : `, ${percent(part)} of the ${limit} limit`;
    return `${scaled(amount, unit)} at ${scaled(rate, `${unit}/s`)}${against}`;
  };
  const launched = ({ name, blocks, threads, registers, shared_bytes: shared }) =>
    blocks ? `${name}: ${blocks} × ${threads} threads, ${registers} registers, ${scaled(shared, "B")} shared` : name;
  const names = (list) => list.length && html("div", { class: "names" }, list.map(shown).join("\n"));
  const [low, high] = launch.quartiles_us.map(time);
  const spread = `${percent(launch.share, 1)} of the run; quartiles ${low} and ${high}`;
  const measured = [
    ["time", `${time(launch.time_us)}, ${spread}`],
    ["gap before", launch.gap_us >= 0.05 && time(launch.gap_us)],
    ["overlap", launch.overlap_us >= 0.05 && `${time(launch.overlap_us)} more, charged to the launch before`],
    ["memory", work(launch.bytes, "B", launch.bytes_per_second, launch.of_bandwidth_limit, "bandwidth")],
    ["arithmetic", work(launch.flops, "FLOP", launch.flops_per_second, launch.of_flops_limit, launch.unit)],
  ];
  const rows = [
    ...(launch.ran ? measured : [["time", "it has no work at this shape"]]),
    ["writes", launch.writes],
    ["choice", shown(launch.reason)],
    ["kernels", names(launch.kernels.map(launched))],
    ["nodes", names(launch.nodes)],
  ].filter(([, value]) => value);
  byId("details").replaceChildren(
    html("h2", {}, named(launch, launch.kind), html("small", {}, `launch ${launch.index} · ${shown(launch.backend)}`)),
    html("dl", {}, ...rows.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
  );
}

function choose(launch) {
  chosen = launch;
  const span = view.end - view.start;
  const isHidden = launch.ran && (launch.start_us > view.end || endOf(launch) < view.start);
  showSpan(isHidden ? endOf(launch) - launch.time_us / 2 - span / 2 : view.start, span);
  drawRoofline();
  drawDetails();
  for (const row of byId("launches").tBodies[0].rows) row.classList.toggle("chosen", row.item === launch);
  for (const row of byId("kinds").tBodies[0].rows) row.classList.toggle("chosen", row.item.kind === launch.kind);
}

// Tables

// A column is a title, a value to sort by, and optionally how to show an item and the cells' class.
function drawTable(table, columns, items, launchOf) {
  const rows = items.map((item) => {
    const cells = columns.map(([, value, show = value, look = ""]) => html("td", { class: look }, show(item)));
    const onclick = () => {
      choose(launchOf(item));
      byId("details").scrollIntoView({ block: "nearest", behavior: "smooth" });
    };
    return Object.assign(html("tr", {}, ...cells), { item, onclick });
  });
  const body = html("tbody", {}, ...rows);
  const heads = columns.map(([title, value, , look]) => {
    const head = html("th", { class: look ? "left" : "" }, title);
    head.onclick = () => {
      const sign = head.getAttribute("aria-sort") === "descending" ? 1 : -1;
      for (const other of heads) other.removeAttribute("aria-sort");
      head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const order = (a, b) => sign * ((a > b) - (a < b));
      body.append(...[...rows].sort((a, b) => order(value(a.item), value(b.item))));
    };
    return head;
  });
  table.append(html("thead", {}, html("tr", {}, ...heads)), body);
}

function drawTables() {
  const duration = (title, us) => [title, us, (item) => (us(item) >= 0.05 ? time(us(item)) : "")];
  const rate = (title, field, part, unit) => [
    title,
    (item) => item[field],
    (item) => metered(scaled(item[field], unit), item[part], item.kind),
  ];
  const name = ["launch", (item) => item.name, (item) => named(item, item.kind), "left"];
  const backend = ["backend", (item) => shown(item.backend), undefined, "left"];
  const share = ["share", (item) => item.share, (item) => percent(item.share, 1)];
  const rates = [
    rate("bandwidth", "bytes_per_second", "of_bandwidth_limit", "B/s"),
    rate("arithmetic", "flops_per_second", "of_flops_limit", "FLOP/s"),
  ];
  const kindColumns = [
    name,
    backend,
    share,
    duration("total", (kind) => kind.time_us),
    ["count", (kind) => kind.launches.length],
    duration("each", (kind) => kind.time_us / kind.launches.length),
    ...rates,
    ["where", (kind) => shown(kind.where), undefined, "left names"],
  ];
  const launchColumns = [
    ["#", (launch) => launch.index],
    name,
    backend,
    share,
    duration("time", (launch) => launch.time_us),
    duration("gap", (launch) => launch.gap_us),
    duration("overlap", (launch) => launch.overlap_us),
    ...rates,
    ["nodes", (launch) => launch.nodes.map(shown).join(", "), undefined, "left names"],
  ];
  drawTable(byId("kinds"), kindColumns, kinds.map((item, kind) => ({ ...item, kind })), (k) => launches[k.launches[0]]);
  drawTable(byId("launches"), launchColumns, launches, (launch) => launch);

  byId("filter").oninput = ({ target }) => {
    const matches = (text) => shown(text).toLowerCase().includes(target.value.toLowerCase());
    for (const row of byId("launches").tBodies[0].rows) {
      row.hidden = ![row.item.name, row.item.backend, ...row.item.nodes].some(matches);
    }
  };
}

drawSummary();
drawTables();
listenToTimeline();
choose(chosen);
window.onresize = () => {
  drawTimeline();
  drawRoofline();
};
