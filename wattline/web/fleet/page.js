// Every value reaches the page as a text node, so no vehicle's name can become markup.
const REFRESH_MS = 2000, ROADS_EVERY = 15, MOST_ROWS = 150, STALE_S = 120;
const STATES = {in_service: "In service", at_depot: "At depot", charging: "Charging"};
const $ = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

let fleet, detail, chosen, clocks, roads = [], dots = [], round = 0;

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), {className});
  node.append(...children);
  return node;
}

const fixed = (value, digits = 0, unit = "") => (value == null ? "–" : value.toFixed(digits) + unit);
const numberCell = (text, className = "") => element("td", `number ${className}`, text);
const age = (s) => (s == null ? "never" : s < 90 ? `${Math.max(s, 0)} s` : s < 5400 ? fixed(s / 60, 0, " min") : fixed(s / 3600, 0, " h"));

function when(stamp) {
  if (!stamp) return "–";
  const time = new Date(stamp), isToday = clocks.day.format(time) === clocks.day.format(1000 * fleet.now);
  return (isToday ? clocks.time : clocks.dayAndTime).format(time);
}

async function get(path) {
  const response = await fetch(`api/${path}`, {signal: AbortSignal.timeout(5 * REFRESH_MS)});
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

function drawHeader() {
  const count = (test) => fleet.buses.filter(test).length, short = count((bus) => bus.risk === "short");
  const needed = fleet.buses.reduce((kwh, bus) => kwh + (bus.battery_kwh ?? 0), 0);
  const tiles = [
    [short, "will fall short", short ? "alert" : ""],
    [count((bus) => bus.risk === "tight"), "tight"],
    [`${count((bus) => bus.state === "in_service")} of ${fleet.buses.length}`, "in service"],
    [`${Math.round(needed).toLocaleString("en")} kWh`, "to charge before leaving again"],
    [fleet.alarms.length, "alarms in force"],
  ];
  $("tiles").replaceChildren(...tiles.map(([value, label, style = ""]) => element("div", "", element("b", style, value), element("span", "", label))));
  $("title").textContent = fleet.title;
  $("clock").textContent = fleet.now ? `${clocks.dayAndTime.format(1000 * fleet.now)}, ${fleet.zone}` : "";
  document.title = short ? `(${short}) Wattline` : "Wattline";
}

function drawLink(link) {
  $("link").className = link;
  $("link").textContent = {live: "Live", replay: "Replay", lost: "Not connected: this may be out of date"}[link];
}

function busRow(bus) {
  const bars = [bus.soc_pct, bus.arrival_soc_pct].map((pct) => {
    const bar = element("i", "");
    bar.style.width = `${pct ?? 0}%`;
    return bar;
  });
  const status = bus.risk === "short" ? `Short by ${fixed(Math.ceil(bus.shortfall_kwh))} kWh` : STATES[bus.state] ?? "No request yet";
  const arrival = bus.state === "in_service" ? ` → ${fixed(bus.arrival_soc_pct, 0, "%")}` : "";
  const isSilent = bus.state === "in_service" ? !(bus.age_s < STALE_S) : bus.age_s == null;
  const row = element(
    "tr", `${bus.risk} ${bus.vehicle_id === chosen ? "chosen" : ""}`,
    element("td", "", bus.vehicle_id, element("span", "warn", bus.alarm ? " ▲" : "")),
    element("td", "", element("span", "chip", status)),
    element("td", "", element("span", "gauge", ...bars), fixed(bus.soc_pct, 0, "%") + arrival),
    numberCell(bus.state === "in_service" ? when(bus.expected_arrival) : ""),
    numberCell(when(bus.next_departure)),
    numberCell(fixed(bus.min_target_soc_pct, 0, "%")),
    numberCell(fixed(bus.battery_kwh, 0, " kWh")),
    numberCell(age(bus.age_s), isSilent ? "warn" : "quiet"),
  );
  row.tabIndex = 0;
  row.dataset.id = bus.vehicle_id;
  return row;
}

function drawBuses() {
  const wanted = $("filter").value.trim().toLowerCase(), focused = document.activeElement.dataset.id;
  const found = fleet.buses.filter((bus) => [bus.vehicle_id, bus.block_id, bus.next_block_id].join(" ").toLowerCase().includes(wanted));
  $("buses").replaceChildren(...found.slice(0, MOST_ROWS).map(busRow));
  [...$("buses").children].find((row) => row.dataset.id === focused)?.focus({preventScroll: true});
  const left = found.length - MOST_ROWS;
  $("more").textContent = left > 0 ? `${left} more, at less risk. Search to find one.` : found.length ? "" : "No buses.";
}

function drawAlarms() {
  const items = fleet.alarms.map((alarm) => {
    const size = alarm.size_kw == null ? "" : `${alarm.size_kw > 0 ? "+" : ""}${fixed(alarm.size_kw, 1)} kW, likely `;
    return element("li", "", element("span", "warn", `▲ ${alarm.vehicle_id ?? "The fleet"} `), size + alarm.likely_cause, element("span", "quiet", ` since ${when(alarm.time)}`));
  });
  $("alarms").replaceChildren(...(items.length ? items : [element("li", "quiet", "None in force.")]));
}

function blankCanvas(id) {
  const canvas = $(id), {clientWidth: width, clientHeight: height} = canvas, pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui";
  pen.fillStyle = colour("soft");
  return {pen, width, height};
}

function span(values, trimmed = 0) {
  const sorted = Float64Array.from(values).sort(), skip = Math.floor(trimmed * sorted.length);
  return [sorted[skip], sorted.at(-1 - skip)];
}

function drawMap() {
  const {pen, width, height} = blankCanvas("map"), placed = fleet.buses.filter((bus) => bus.position);
  dots = [];
  if (!placed.length) return pen.fillText("No positions have been reported.", 0, 20);
  const points = [...roads, ...placed.map((bus) => bus.position)];
  const [[south, north], [west, east]] = [0, 1].map((axis) => span(points.map((point) => point[axis]), 0.002));
  const narrowing = Math.cos(((south + north) * Math.PI) / 360);
  const scale = Math.min((width - 40) / Math.max((east - west) * narrowing, 0.005), (height - 30) / Math.max(north - south, 0.005));
  const place = ([latitude, longitude]) => [width / 2 + (longitude - (west + east) / 2) * narrowing * scale, height / 2 - (latitude - (south + north) / 2) * scale];
  pen.fillStyle = colour("road");
  for (const [x, y] of roads.map(place)) pen.fillRect(x - 1.5, y - 1.5, 3, 3);
  const colours = Object.fromEntries(["fine", "tight", "short", "unknown"].map((risk) => [risk, colour(risk)]));
  dots = placed.reverse().map((bus) => [bus, ...place(bus.position)]);
  for (const [bus, x, y] of dots) {
    [pen.fillStyle, pen.strokeStyle] = [colours[bus.risk], "#fff"];
    pen.beginPath();
    pen.arc(x, y, bus.vehicle_id === chosen ? 8 : placed.length > 100 ? 3 : 5, 0, 2 * Math.PI);
    pen.fill();
    pen.stroke();
  }
  pen.fillStyle = colour("ink");
  for (const [bus, x, y] of dots) if (bus.vehicle_id === chosen) pen.fillText(chosen, x > width / 2 ? x - 11 - pen.measureText(chosen).width : x + 11, Math.max(y - 8, 12));
}

function drawTrace() {
  const {pen, width, height} = blankCanvas("trace"), rows = detail.trace.map(([stamp, ...kw]) => [Date.parse(stamp), ...kw]);
  if (rows.length < 2) return pen.fillText("No recent power.", 0, 20);
  const [low, high] = span([0, 1, ...rows.flatMap((row) => row.slice(1)).filter((kw) => kw != null)]), [first, last] = [rows[0][0], rows.at(-1)[0]];
  const x = (time) => 34 + ((width - 36) * (time - first)) / (last - first), y = (kw) => 8 + ((height - 30) * (high - kw)) / (high - low);
  pen.textAlign = "right";
  for (const kw of [low, 0, high]) if (!kw || Math.abs(y(kw) - y(0)) > 12) pen.fillText(fixed(kw), 30, y(kw) + 4);
  pen.fillText(when(last), width, height - 4);
  pen.textAlign = "left";
  pen.fillText(when(first), 34, height - 4);
  pen.fillStyle = colour("line");
  pen.fillRect(34, y(0), width, 1);
  for (const [column, name, thickness] of [[1, "ink", 1.8], [2, "fine", 1]]) {
    [pen.strokeStyle, pen.lineWidth] = [colour(name), thickness];
    pen.beginPath();
    rows.forEach((row, index) => {
      const before = rows[index - 1], isJoined = before?.[column] != null && row[0] - before[0] < 60_000;
      if (row[column] != null) pen[isJoined ? "lineTo" : "moveTo"](x(row[0]), y(row[column]));
    });
    pen.stroke();
  }
}

function outlook(request) {
  if (!request) return "No request yet.";
  const now = request.block_id ? `On block ${request.block_id}, back at ${when(request.expected_arrival)} with at least ${fixed(request.arrival_soc_lower_pct, 0, "%")}. ` : "";
  const next = request.next_departure ? `Leaves ${when(request.next_departure)} on block ${request.next_block_id}, which takes up to ${fixed(request.next_energy_upper_kwh)} kWh. ` : "";
  const flags = request.flags ? ` (${request.flags.split(" ").join(", ").replaceAll("_", " ")})` : "";
  return `${now}${next}Charging takes ${fixed(request.charging_minutes)} min.${flags}`;
}

function drawDetail() {
  $("detail").hidden = !detail;
  if (!detail) return;
  $("name").textContent = chosen;
  $("outlook").textContent = outlook(detail.request);
  $("failing").replaceChildren(...(detail.request?.failing_blocks ?? []).map((block) => element("li", "alert", `Block ${block.block_id}, ${when(block.departure)}: short by ${fixed(block.shortfall_kwh, 1)} kWh`)));
  $("trips").replaceChildren(...detail.trips.map((trip) => {
    const figures = [trip.distance_km, trip.energy_kwh, trip.predicted_kwh].map((value) => fixed(value, 1));
    figures.push(fixed(trip.distance_km >= 1 ? trip.energy_kwh / trip.distance_km : null, 2));
    return element("tr", "", element("td", "", when(trip.start) + (trip.closed ? "" : ", under way")), ...figures.map((text) => numberCell(text)));
  }));
  drawTrace();
}

function draw() {
  if (fleet) for (const part of [drawHeader, drawBuses, drawAlarms, drawMap, drawDetail]) part();
}

async function choose(id) {
  chosen = id;
  const found = id === undefined ? undefined : await get(`bus?id=${encodeURIComponent(id)}`);
  if (id !== chosen) return;
  detail = found;
  draw();
}

async function refresh() {
  try {
    if (round++ % ROADS_EVERY === 0 || !roads.length) roads = await get("roads");
    fleet = await get("fleet");
    const format = (options) => new Intl.DateTimeFormat("en-GB", {timeZone: fleet.zone, ...options}), time = {hour: "2-digit", minute: "2-digit"};
    clocks = {day: format({}), time: format(time), dayAndTime: format({weekday: "short", ...time})};
    await choose((fleet.buses.find((bus) => bus.vehicle_id === chosen) ?? fleet.buses[0])?.vehicle_id);
    drawLink(fleet.link);
  } catch (error) {
    console.warn(error);
    drawLink("lost");
  }
  setTimeout(refresh, REFRESH_MS);
}

$("filter").addEventListener("input", draw);
$("buses").addEventListener("pointerdown", (event) => choose(event.target.closest("tr").dataset.id));
$("buses").addEventListener("keydown", (event) => event.key === "Enter" && choose(event.target.dataset.id));
$("map").addEventListener("click", ({offsetX, offsetY}) => {
  const hit = dots.findLast(([, x, y]) => Math.hypot(x - offsetX, y - offsetY) < 10);
  if (hit) choose(hit[0].vehicle_id);
});
addEventListener("resize", draw);
refresh();
